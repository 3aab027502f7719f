"""Pseudo-labeling, label propagation and sample selection on arrays. Nothing here imports Keras."""
