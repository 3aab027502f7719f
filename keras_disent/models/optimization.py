"""Checks and adjustments of what a user passes to `compile`."""

from typing import TYPE_CHECKING, Any

import keras

from keras_disent.backbones.rates import BackboneRate
from keras_disent.errors import UserError

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler


def check_compile_arguments(loss: Any, loss_weights: Any, metrics: Any) -> None:
    """Raise a `UserError` for a loss, which would be ignored, or for a metric that expects one-hot labels."""
    if loss is not None or loss_weights is not None:
        raise UserError(
            "compile takes no loss or loss_weights: the loss is the method's terms, weighted by the `weights` setting."
        )
    for metric in keras.tree.flatten(metrics):
        name = metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
        if "categorical" in name.lower() and "sparse" not in name.lower():
            raise UserError(f"The metric {name} expects one-hot labels, but gets class indices. Use its sparse form.")


def reset_optimizer(model: "Disentangler") -> None:
    """Replace `model.optimizer`, if it is built, with an unbuilt one of the same configuration."""
    if model.optimizer.built:
        main = model.optimizer.main if isinstance(model.optimizer, BackboneRate) else model.optimizer
        model.optimizer = main.from_config(main.get_config())


def apply_backbone_rate(model: "Disentangler") -> None:
    """Wrap `model.optimizer` so that the backbone trains at `settings.backbone_rate` times its learning rate."""
    reset_optimizer(model)
    model.optimizer = BackboneRate(model.optimizer, model.backbone.trainable_variables, model.settings.backbone_rate)
