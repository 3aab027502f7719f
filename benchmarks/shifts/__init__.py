"""Shifts that the backbone does not know: fine-tuning, and tables without a shift."""
