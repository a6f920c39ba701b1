"""Choosing a model as a practitioner would, and recording why."""
