"""Penalised paths: proximal Newton steps, each solved by coordinate descent."""
