"""Solvers and inference. They see designs and losses, never tables."""
