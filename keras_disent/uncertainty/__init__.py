"""Calibrated confidence, novelty, the accuracy estimate and the drift test."""
