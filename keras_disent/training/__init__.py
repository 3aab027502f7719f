"""From data to an adapted model: the code path that `adapt`, `Adapter` and `train` share."""
