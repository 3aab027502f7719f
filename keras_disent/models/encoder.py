"""A model's encoder as a functional Keras model, for use inside other models."""

from typing import TYPE_CHECKING, Any, Self

import keras

from keras_disent.models.domains import DOMAINS
from keras_disent.runtime.keras_config import use_default_keras_config
from keras_disent.tensors import Tensor

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler


class VariableReadRecorder(keras.StatelessScope):
    """A scope that records the `id` of each variable that is read within it."""

    def __init__(self) -> None:
        super().__init__()
        self.variable_ids: set[int] = set()

    def get_current_value(self, variable: keras.Variable) -> Any:
        self.variable_ids.add(id(variable))
        return super().get_current_value(variable)


@keras.saving.register_keras_serializable("keras_disent")
class CodeEncoder(keras.layers.Layer):
    """From raw inputs to `{"task": (n, task_units), "style": (n, style_units)}`, always in inference mode.

    Args:
        model: A self-contained model.
        domain: `"source"` or `"target"`.
        units: The width of each code, by name. While Keras loads this layer, `model` is not yet built.
    """

    def __init__(self, model: "Disentangler", domain: str, units: dict[str, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model, self.domain, self.units = model, domain, units
        self.built = True

    def update_trainable_weights(self) -> None:
        """Apply `trainable` to the weights that the codes depend on, and freeze the others, which get no gradient."""
        self.model.trainable = False  # on TensorFlow, assigning the current value would not reach a frozen backbone
        self.model.trainable = self.trainable
        with VariableReadRecorder() as recorder:
            _encode_blank_input(self.model, self.domain)
        for weight in self.model.trainable_weights:
            weight.trainable = id(weight) in recorder.variable_ids

    @property
    def trainable(self) -> bool:
        return super().trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        keras.Layer.trainable.fset(self, value)
        if value and self.model.built:
            self.update_trainable_weights()

    # On loading, Keras calls `compile_from_config` after it builds `model` and before it builds an outer optimizer.

    def get_compile_config(self) -> dict[str, Any]:
        return {"update_trainable_weights": True}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.update_trainable_weights()

    def call(self, inputs: Tensor) -> dict[str, Tensor]:
        return _encode(self.model, inputs, self.domain)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> dict[str, tuple[int | None, int]]:
        return {name: (input_shape[0], units) for name, units in self.units.items()}

    def get_config(self) -> dict[str, Any]:
        model_config = keras.saving.serialize_keras_object(self.model)
        return super().get_config() | {"model": model_config, "domain": self.domain, "units": dict(self.units)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})


@use_default_keras_config()
def _encode(model: "Disentangler", inputs: Tensor, domain: str) -> dict[str, Tensor]:
    task, style = model.codes(model.preprocess(inputs), DOMAINS[domain])
    return {"task": task, "style": style}


def _encode_blank_input(model: "Disentangler", domain: str) -> dict[str, Tensor]:
    return _encode(model, keras.ops.zeros([size or 1 for size in model.get_input_shape()]), domain)


@use_default_keras_config()
def create_encoder(model: "Disentangler", domain: str) -> keras.Model:
    """A functional model that consists of one `CodeEncoder` of `model` for `domain`."""
    units = {name: code.shape[-1] for name, code in _encode_blank_input(model, domain).items()}
    layer = CodeEncoder(model, domain, units, name="codes")
    layer.update_trainable_weights()
    inputs = keras.Input(model.get_input_shape()[1:], name="inputs")
    return keras.Model(inputs, layer(inputs), name=f"{model.name}_encoder")
