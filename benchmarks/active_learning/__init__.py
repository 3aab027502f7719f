"""Accuracy against the number of target labels, beside logistic regression and scikit-activeml."""
