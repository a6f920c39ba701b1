"""Tests of a fitted model's assumptions."""
