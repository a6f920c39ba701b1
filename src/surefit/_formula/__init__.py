"""Formulas: from terms to the columns of a design."""
