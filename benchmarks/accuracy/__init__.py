"""Accuracy of the benchmark tasks, and of the default recipes on difficult targets."""
