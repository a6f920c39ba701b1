"""Compiling, threads, progress and messages."""
