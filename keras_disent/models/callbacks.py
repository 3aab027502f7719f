"""The callbacks that `fit` adds to the user's."""

import math
from collections.abc import Container, Sequence
from typing import Any

import keras

from keras_disent.errors import UserError


class DivergedError(UserError):
    """A loss became NaN or infinite."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Training diverged: {cause}. Lower the learning rate or that term's weight.")
        self.cause = cause


class StopOnDivergence(keras.callbacks.Callback):
    """Raises `DivergedError` at the first loss that is not finite, before a later callback can save the weights."""

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        if not math.isfinite(logs["loss"]):
            terms = [name for name in self.model.trackers if not math.isfinite(logs.get(name, 0))]
            raise DivergedError(f"the loss term {', '.join(terms) or 'total'} is not finite")


class Validate(keras.callbacks.Callback):
    """Adds the results of `model.evaluate` to an epoch's logs, with the prefix `val_`.

    Keras's own validation caches its input batches, but a fine-tuned backbone's features change in every epoch.

    Args:
        data: Labelled examples.
        domain: Their domain, or None for the inference domain.
        frequency: Keras's `validation_freq`: validate every so many epochs, or after those listed, counted from 1.
        **options: Further arguments of `evaluate`.
    """

    def __init__(
        self, data: Any, domain: str | None = None, frequency: int | Container[int] = 1, **options: Any
    ) -> None:
        super().__init__()
        if not (isinstance(frequency, list | tuple | range) or (isinstance(frequency, int) and frequency > 0)):
            raise UserError(f"validation_freq must be a positive integer or a list of epochs, not {frequency!r}.")
        self.data, self.domain, self.frequency, self.options = data, domain, frequency, options

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        is_due = (epoch + 1) % self.frequency == 0 if isinstance(self.frequency, int) else epoch + 1 in self.frequency
        if is_due:
            scores = self.model.evaluate(self.data, domain=self.domain, return_dict=True, **self.options)
            logs.update({f"val_{name}": score for name, score in scores.items()})


def set_monitor_mode(callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Set `mode="max"` on callbacks that monitor `val_accuracy`. Keras infers the mode only for compiled metrics."""
    for callback in callbacks:
        if getattr(callback, "monitor", None) == "val_accuracy" and getattr(callback, "mode", None) == "auto":
            callback.mode = "max"
