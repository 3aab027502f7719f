"""What differs between TensorFlow, JAX and PyTorch: gradients, model state, input pipelines and compilation."""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_disent.errors import UserError
from keras_disent.tensors import Tensor

Logs = dict[str, Tensor]
ComputeLoss = Callable[[Any], Tensor]
ApplyGradients = Callable[[Any, Tensor, Sequence[Tensor | None]], Logs]
EXPORT_SCRIPT = """
import importlib, sys, keras
importlib.import_module(sys.argv[1])
keras.saving.load_model(sys.argv[2]).export(sys.argv[3], verbose=False)
"""


def run_train_step(
    model: keras.Model, compute_loss: ComputeLoss, apply_gradients: ApplyGradients, *arguments: Any
) -> Any:
    """Run one training step, with the arguments and the result that the backend's `train_step` has.

    Args:
        model: The model, whose trainable variables are differentiated.
        compute_loss: From a batch to a scalar.
        apply_gradients: From the batch, its loss and one gradient per trainable variable to the step's logs.
        *arguments: `(data,)`, or `(state, data)` on JAX. The batch is `data[0]`.
    """
    steps: dict[str, Callable[..., Any]] = {
        "tensorflow": _run_tensorflow_train_step,
        "jax": _run_jax_train_step,
        "torch": _run_torch_train_step,
    }
    return steps[keras.backend.backend()](model, compute_loss, apply_gradients, *arguments)


def run_test_step(model: keras.Model, step: Callable[[Any], Logs], *arguments: Any) -> Any:
    """Run `step(data)`, which updates the metrics, with the arguments and the result of the backend's `test_step`."""
    if keras.backend.backend() != "jax":
        return _add_worker_axis(step(*arguments))
    state, data = arguments
    groups = model.trainable_variables, model.non_trainable_variables, model.metrics_variables
    with _create_stateless_scope(groups, state) as scope:
        logs = step(data)
    return logs, _get_state(scope, groups)


def run_predict_step(model: keras.Model, step: Callable[[Any], Any], *arguments: Any) -> Any:
    """Run `step(data)` with the arguments and the result of the backend's `predict_step`."""
    if keras.backend.backend() != "jax":
        return step(*arguments)
    state, data = arguments
    with _create_stateless_scope((model.trainable_variables, model.non_trainable_variables), state):
        return step(data), state[1]


def _run_tensorflow_train_step(
    model: keras.Model, compute_loss: ComputeLoss, apply_gradients: ApplyGradients, data: Any
) -> Logs:
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = compute_loss(data[0])
        # The optimizer sums the replicas' gradients.
        scaled_loss = model.optimizer.scale_loss(loss / tf.distribute.get_strategy().num_replicas_in_sync)
    gradients = tape.gradient(scaled_loss, model.trainable_variables)
    return _add_worker_axis(apply_gradients(data[0], loss, gradients))


def _add_worker_axis(logs: Logs) -> Logs:
    """Give each value a first axis on several TensorFlow workers, where Keras averages the logs along that axis."""
    if keras.backend.backend() != "tensorflow":
        return logs
    import tensorflow as tf

    strategy = tf.distribute.get_strategy()
    if strategy.num_replicas_in_sync > 1 and strategy.num_replicas_in_sync > len(strategy.extended.worker_devices):
        return {name: value[None] for name, value in logs.items()}
    return logs


def _run_torch_train_step(
    model: keras.Model, compute_loss: ComputeLoss, apply_gradients: ApplyGradients, data: Any
) -> Logs:
    import torch

    model.zero_grad()
    loss = compute_loss(data[0])
    model.optimizer.scale_loss(loss).backward()
    with torch.no_grad():
        return apply_gradients(data[0], loss, [variable.value.grad for variable in model.trainable_variables])


def _run_jax_train_step(
    model: keras.Model, compute_loss: ComputeLoss, apply_gradients: ApplyGradients, state: Any, data: Any
) -> tuple[Logs, Any]:
    import jax

    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )

    def compute_scaled_loss(trainable_values: Any) -> tuple[Tensor, Any]:
        with _create_stateless_scope(groups, (trainable_values, *state[1:])) as scope:
            loss = compute_loss(data[0])
            scaled_loss = model.optimizer.scale_loss(loss)
        return scaled_loss, (loss, _get_state(scope, groups[1:]))

    gradients, (loss, other_values) = jax.grad(compute_scaled_loss, has_aux=True)(state[0])
    with _create_stateless_scope(groups, (state[0], *other_values)) as scope:
        logs = apply_gradients(data[0], loss, gradients)
    return logs, _get_state(scope, groups)


def _create_stateless_scope(groups: Sequence[list[keras.Variable]], state: Sequence[Any]) -> keras.StatelessScope:
    """A scope in which each variable of `groups` has the value at the same position in `state`."""
    return keras.StatelessScope(list(zip(itertools.chain(*groups), itertools.chain(*state), strict=True)))


def _get_state(scope: keras.StatelessScope, groups: Sequence[list[keras.Variable]]) -> tuple[list[Tensor], ...]:
    return tuple([scope.get_current_value(variable) for variable in group] for group in groups)


@contextlib.contextmanager
def ensure_update_order() -> Iterator[None]:
    """Keep each weight's update after every read of it, so that training is deterministic for a seed.

    TensorFlow's dependency optimizer drops that order for some reads that no gradient passes through, such as those of
    DiCyR's decoders in the cross-domain loss. An occasional step would then decode with partly updated weights.
    """
    if keras.backend.backend() != "tensorflow":
        yield
        return
    import tensorflow as tf

    option = "dependency_optimization"
    previous_value = tf.config.optimizer.get_experimental_options().get(option)
    tf.config.optimizer.set_experimental_options({option: False})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({option: previous_value})


def create_training_dataset(get_batch: Callable[[int], dict[str, Any]], start: int) -> Any:
    """An endless dataset of `get_batch(start)`, `get_batch(start + 1)`, ... for Keras's `fit`."""
    if keras.backend.backend() != "tensorflow":
        return ((get_batch(step),) for step in itertools.count(start))
    import tensorflow as tf

    # With a generator, Keras leaves the batch size unknown, which makes the step slower to trace and to run.
    template = get_batch(start)
    arrays = tf.nest.flatten(template)

    def load_batch(step: Tensor) -> tuple[Any]:
        dtypes = [array.dtype for array in arrays]
        tensors = tf.numpy_function(lambda index: tf.nest.flatten(get_batch(int(index))), [step], dtypes)
        shaped_tensors = [
            tf.ensure_shape(tensor, array.shape) for tensor, array in zip(tf.nest.flatten(tensors), arrays, strict=True)
        ]
        return (tf.nest.pack_sequence_as(template, shaped_tensors),)

    options = tf.data.Options()
    options.autotune.enabled = False
    # Every worker loads the same batch, and keeps its own shard.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    steps = tf.data.Dataset.counter(start)
    return steps.map(tf.autograph.experimental.do_not_convert(load_batch)).prefetch(2).with_options(options)


def compile_inference(model: keras.Model, function: Callable[..., Any], eager: bool = False) -> Callable[..., Any]:
    """Compile `function` of tensors into a function of NumPy arrays, which reads `model`'s current weights.

    With `eager`, TensorFlow does not trace it. JAX always does, since it would otherwise compile each operation.
    """
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        run = function if eager else tf.function(function, reduce_retracing=True, autograph=False)
    elif keras.backend.backend() == "jax":
        import jax

        @jax.jit
        def run_stateless(values: Any, *inputs: Tensor) -> Any:
            with _create_stateless_scope([model.weights], [values]):
                return function(*inputs)

        def run(*inputs: Tensor) -> Any:
            model.state_sync()  # during `fit`, the weights are held outside the variables
            return run_stateless([weight.value for weight in model.weights], *inputs)
    else:
        import torch

        run = torch.no_grad()(function)
    return lambda *arrays: keras.tree.map_structure(
        keras.ops.convert_to_numpy, run(*map(keras.ops.convert_to_tensor, arrays))
    )


def export_with_tensorflow(model: keras.Model, directory: str | Path) -> None:
    """Run `model.export(directory)` in a TensorFlow process. Keras cannot export free input axes from PyTorch."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.keras")
        model.save(model_path)
        command = [sys.executable, "-c", EXPORT_SCRIPT, type(model).__module__, str(model_path), str(directory)]
        result = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": "tensorflow"}, capture_output=True)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise UserError(f"Cannot export to {directory} ({cause}). Export with KERAS_BACKEND=tensorflow.")
