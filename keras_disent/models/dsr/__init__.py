"""DSR: its objective, settings, networks and pseudo-labels."""
