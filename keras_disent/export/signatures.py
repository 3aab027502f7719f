"""A model's inference as a `tf.function` with named inputs and outputs, which every format is converted from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from keras_disent.tensors import Tensor

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

IMAGES, FEATURES = "images", "features"
OUTPUT_NAMES = ("probabilities", "novelty", "task_code", "style_code")
"""The outputs that an export may have."""


def compute_outputs(model: "Disentangler", inputs: Tensor, domain: int, names: Sequence[str]) -> dict[str, Tensor]:
    """The tensors in `names`, among `OUTPUT_NAMES` and the fields of `Assessment`, for the input of `model.codes`."""
    assessment_names = "probabilities", "novelty", "is_out_of_distribution"
    outputs = dict(zip(assessment_names, model.assess_batch(domain, inputs), strict=False))
    if not outputs.keys() >= set(names):
        outputs["task_code"], outputs["style_code"] = model.codes(inputs, domain)
    return {name: outputs[name] for name in names}


def create_function(function: Any, **specs: tuple[Sequence[int | None], str]) -> Any:
    """`function` as a `tf.function`, whose positional inputs have the names, shapes and dtypes in `specs`."""
    import tensorflow as tf

    from keras_disent.runtime.keras_config import use_default_keras_config

    signature = [tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in specs.items()]
    return tf.function(use_default_keras_config()(function), signature, autograph=False)


def create_serving_function(model: "Disentangler", output_names: Sequence[str]) -> Any:
    """From uint8 `images` of any size, or float32 `features`, to `output_names` in the model's inference domain."""
    shape, domain = model.get_input_shape(), model.get_domain_index(None)
    spec = {IMAGES: (shape, "uint8")} if len(shape) == 4 else {FEATURES: (shape, "float32")}
    return create_function(lambda raw: compute_outputs(model, model.preprocess(raw), domain, output_names), **spec)
