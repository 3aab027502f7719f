"""Behaviour of the command line under interruption, on large directories, and when fine-tuning."""
