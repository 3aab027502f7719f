"""Operations on a model's layers: seeded creation, naming, head replacement and output shapes."""

import contextlib
import logging
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING

import keras

from keras_disent.data.labels import format_list
from keras_disent.runtime.keras_config import use_default_keras_config

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

log = logging.getLogger(__name__)


@contextlib.contextmanager
def create_layers(model: "Disentangler") -> Iterator[None]:
    """The scope in which `model` creates layers. They are seeded by `model.seed`, and named after their attributes."""
    with use_default_keras_config(), _use_seed(model.seed):
        yield
    _rename_layers(model)


@contextlib.contextmanager
def _use_seed(seed: int | None) -> Iterator[None]:
    """Seed Python's generator, from which Keras's initializers take their seeds, and restore its state afterwards."""
    if seed is None:
        yield
        return
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _rename_layers(model: keras.Model) -> None:
    """Name each layer after the attribute that holds it. Weight paths in a `.keras` file do not depend on names."""
    torch_modules = dict(model.named_children()) if keras.backend.backend() == "torch" else {}
    for attribute, value in (vars(model) | torch_modules).items():
        if isinstance(value, keras.Layer):
            value.name = attribute


def replace_head(model: "Disentangler", old_classes: tuple[str, ...]) -> None:
    """Build a head for `model.class_names`. If they extend `old_classes`, the old head's weights are copied into it."""
    class_names = tuple(model.class_names)
    is_extension = class_names[: len(old_classes)] == old_classes
    if is_extension:
        log.warning("The head is kept, and extended by %s.", format_list(class_names[len(old_classes) :]))
    else:
        message = "The data have other classes: a new head of %d replaces the old; the rest is kept."
        log.warning(message, len(class_names))
    old_arrays = [weight.numpy() for weight in _list_head_weights(model)]
    # Keras has no public API to replace a layer of a built model.
    model._tracker.unlock()
    for attribute in model.head_attributes:
        model._tracker.untrack(getattr(model, attribute))
        delattr(model, attribute)
    with create_layers(model):
        model.build_head()
    model._tracker.lock()
    if is_extension:
        for weight, old_array in zip(_list_head_weights(model), old_arrays, strict=True):
            array = weight.numpy().copy()
            array[tuple(map(slice, old_array.shape))] = old_array
            weight.assign(array)


def _list_head_weights(model: "Disentangler") -> list[keras.Variable]:
    return [weight for attribute in model.head_attributes for weight in getattr(model, attribute).weights]


def set_output_width(layer: keras.Layer, width: int) -> None:
    """Make `summary` show `(None, width)` for a layer that is used through its methods, and so is never called."""
    layer.output_shape = (None, width)
    layer.build((None,))
