"""Classifiers that model each class's rows: naive Bayes and discriminants."""
