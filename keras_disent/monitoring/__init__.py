"""Monitoring a deployed model on new batches, with no labels and no training."""
