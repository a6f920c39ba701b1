"""Textbook experiments, through the public interface.

Each module's `run(ax)` draws on Matplotlib axes, and gives each figure as (ours, published).
"""
