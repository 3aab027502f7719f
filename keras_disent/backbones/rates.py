"""A lower learning rate for a backbone that is fine-tuned."""

from typing import Any

import keras

NO_DECAY = ["bias", "gamma", "beta"]
"""Names of the variables that are excluded from weight decay."""


class BackboneRate(keras.optimizers.MultiOptimizer):
    """Applies `main` to most weights, and a copy of it at `rate_factor` times its learning rate to `backbone`."""

    def __init__(self, main: keras.Optimizer, backbone: list[keras.Variable], rate_factor: float) -> None:
        config = main.get_config() | {"learning_rate": lambda: rate_factor * main.learning_rate}
        backbone_optimizer = main.from_config(config)
        backbone_optimizer.exclude_from_weight_decay(var_names=NO_DECAY)
        backbone_ids = frozenset(map(id, backbone))
        super().__init__(lambda weight: backbone_optimizer if id(weight) in backbone_ids else main)
        self.main = main

    @property
    def optimizers(self) -> list[keras.Optimizer]:
        """The optimizers whose learning rate a callback sets. The backbone's follows that of `main`."""
        return [self.main]

    @property
    def learning_rate(self) -> Any:
        return self.main.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self.main.learning_rate = rate
