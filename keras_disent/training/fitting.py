"""Fitting a model by a recipe, with progress output and a checkpoint to resume from."""

import json
import logging
import math
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from keras_disent.backbones.rates import NO_DECAY
from keras_disent.data.pairing import Pair
from keras_disent.errors import UserError
from keras_disent.files import write_atomically
from keras_disent.models.base import Disentangler
from keras_disent.runtime import devices
from keras_disent.training.coupled_adam import CoupledAdam
from keras_disent.training.muon import Muon
from keras_disent.training.recipe import Training

HISTORY_LENGTH = 50
MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH = 20, 100
MAX_STEPS_PER_EXECUTION = 25
CHECKPOINT_INTERVAL_SECONDS = 10.0
LOG_INTERVAL_SECONDS = 10.0
log = logging.getLogger(__name__)


def count_steps(training: Training, data: Pair) -> int:
    """Return `training.steps`, or else the steps in `training.epochs` passes over the source."""
    return training.steps or (training.epochs or 1) * len(data)


def make_optimizer(training: Training, steps: int) -> keras.optimizers.Optimizer:
    """Return the recipe's optimizer, with a learning-rate schedule that ends after `steps`."""
    rate: Any = training.learning_rate
    if training.schedule == "cosine":
        warmup_steps = max(1, steps // 10)
        rate = keras.optimizers.schedules.CosineDecay(
            rate / 25, max(1, steps - warmup_steps), warmup_target=rate, warmup_steps=warmup_steps
        )
    elif training.schedule == "drop":
        rate = keras.optimizers.schedules.PiecewiseConstantDecay([round(0.6 * steps)], [rate, rate / 10])
    decay = training.weight_decay or None
    if training.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(rate, momentum=training.momentum, weight_decay=decay)
    elif training.optimizer == "adam":
        optimizer = CoupledAdam(rate, l2_penalty=training.weight_decay, beta_1=training.momentum, epsilon=1e-8)
    elif training.optimizer == "muon":
        decays: dict[str, Any] = {"weight_decay": decay, "adam_weight_decay": decay}
        optimizer = Muon(rate, adam_beta_2=0.99, momentum=training.momentum, ns_steps=3, **decays)
    else:
        # Keras's Adam decouples its weight decay, which makes it AdamW.
        optimizer = keras.optimizers.Adam(rate, beta_1=training.momentum, beta_2=0.99, weight_decay=decay)
    optimizer.exclude_from_weight_decay(var_names=NO_DECAY)
    return optimizer


def choose_steps_per_epoch(steps: int) -> int:
    """Return the steps that one history entry averages. Each entry ends a Keras epoch, which costs about two steps."""
    minimum = min(MIN_STEPS_PER_EPOCH, steps // 10)
    return min(max(math.ceil(steps / HISTORY_LENGTH), minimum), MAX_STEPS_PER_EPOCH)


def choose_steps_per_execution(steps: int, steps_per_epoch: int) -> int:
    """Return a common divisor of both arguments. Above 1, it keeps a GPU busy while Python dispatches."""
    maximum = MAX_STEPS_PER_EXECUTION if devices.get_gpu_capability() else 1
    return max(count for count in range(1, maximum + 1) if math.gcd(steps, steps_per_epoch) % count == 0)


class Progress(keras.callbacks.Callback):
    """Displays, records and checkpoints one stage of training, and stops it after `steps`.

    Attributes:
        step: The number of steps done.
        seconds: The training time, including that before any interruption.
        history: `step`, and the mean of each loss term since the previous entry.
    """

    def __init__(self, checkpoint: Path | None, steps: int, label: str) -> None:
        super().__init__()
        self.checkpoint, self.steps, self.label = checkpoint, steps, label
        self.step, self.seconds = 0, 0.0
        self.history: dict[str, list[float]] = {"step": []}

    def restore_checkpoint(self, model: Disentangler) -> None:
        if not (self.checkpoint and self.checkpoint.exists()):
            return
        try:
            with np.load(self.checkpoint) as saved:
                for index, variable in enumerate(_list_state_variables(model)):
                    variable.assign(saved[f"arr_{index}"])
                self.step, self.seconds, self.history = json.loads(str(saved["progress"]))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise UserError(
                f"Cannot resume from {self.checkpoint} ({error}). Delete it to train from the start."
            ) from None

    def save_checkpoint(self, path: Path) -> None:
        values = [variable.numpy() for variable in _list_state_variables(self.model)]
        if all(np.isfinite(value).all() for value in values):  # otherwise the next step reports the divergence
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, *values, progress=json.dumps([self.step, self.seconds, self.history]))

    def on_train_begin(self, logs: Any = None) -> None:
        self.bar = tqdm(total=self.steps, initial=self.step, desc=self.label, unit="step", disable=None, leave=False)
        self.epoch_start_time = self.last_save_time = self.last_log_time = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step += self.model.steps_per_execution
        self.bar.update(self.model.steps_per_execution)
        self.model.stop_training = self.step >= self.steps

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        now, is_last_epoch = time.monotonic(), self.step >= self.steps
        self.seconds += now - self.epoch_start_time
        self.epoch_start_time = now
        for name, value in {"step": self.step, **logs}.items():
            self.history.setdefault(name, []).append(value)
        self.bar.set_postfix(loss=logs["loss"], refresh=False)
        # A piped log has no bar. It always gets the last step, or a stale line would stand over the next stage.
        if self.bar.disable and (is_last_epoch or now - self.last_log_time >= LOG_INTERVAL_SECONDS):
            log.info("%s: step %d of %d, loss %.3f", self.label, self.step, self.steps, logs["loss"])
            self.last_log_time = now
        if self.checkpoint and (is_last_epoch or now - self.last_save_time >= CHECKPOINT_INTERVAL_SECONDS):
            self.save_checkpoint(self.checkpoint)
            self.last_save_time = now

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.close()


def fit_model(
    model: Disentangler,
    data: Pair,
    training: Training,
    checkpoint: Path | None = None,
    label: str = "Training",
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> Progress:
    """Compile `model` and train it to the recipe's last step.

    Args:
        model: The model, which is modified in place.
        data: The source and any target.
        training: The optimizer and the number of steps.
        checkpoint: A file to save progress to, and to resume from if it exists. Resuming changes no result.
        label: The stage's name in progress output.
        callbacks: Keras callbacks. Values that they add to an epoch's logs are kept in the history.
    """
    steps = count_steps(training, data)
    steps_per_epoch = choose_steps_per_epoch(steps)
    steps_per_execution = choose_steps_per_execution(steps, steps_per_epoch)
    with devices.get_strategy_scope(model):
        model.compile(make_optimizer(training, steps), steps_per_execution=steps_per_execution)
    columns = model.prepare(data)
    model.restart_schedules()
    model.schedule_steps.assign(steps)
    progress = Progress(checkpoint, steps, label)
    progress.restore_checkpoint(model)
    if progress.step >= steps:
        return progress
    if progress.step:
        log.info("%s: resuming at step %d of %d", label, progress.step, steps)
    is_mixed = devices.has_bfloat16_gpu() if training.precision == "auto" else training.precision == "mixed"
    with devices.use_mixed_precision(model.list_mixed_precision_layers() if is_mixed else ()):
        model.fit_prepared(
            data,
            columns,
            [*callbacks, progress],
            initial_epoch=progress.step // steps_per_epoch,
            epochs=math.ceil(steps / steps_per_epoch),
            steps_per_epoch=steps_per_epoch,
            verbose=0,
        )
    model.reset_predict_functions()
    return progress


def _list_state_variables(model: Disentangler) -> list[keras.Variable]:
    """Return the weights, the random generators' states and the optimizer's slots."""
    return [*model.variables, *model.optimizer.variables]
