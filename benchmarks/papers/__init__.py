"""The papers' claims: the authors' configurations of DiCyR, and the disentanglement metrics."""
