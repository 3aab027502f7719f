"""DiCyR: its objective, settings and networks."""
