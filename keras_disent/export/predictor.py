"""Prediction without Keras: ONNX Runtime runs a model's graph, which is cached by the hash of the model's file."""

import functools
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_disent.backbones.extraction import extract_groups
from keras_disent.backbones.quantized_extractor import get_quantized_extractor
from keras_disent.data.image_set import ImageSet
from keras_disent.data.storage.cache import get_or_create_bytes
from keras_disent.files import hash_file, hash_source_files
from keras_disent.models.assessment import Assessment, Predictor
from keras_disent.runtime.gpu_detection import has_nvidia_gpu, is_float32_requested
from keras_disent.runtime.onnx_runtime import create_session
from keras_disent.runtime.threads import map_prefetched
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.zoo.loading import load_file, locate

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

INPUT, METADATA_KEY = "inputs", "predictor"
BATCH_SIZE = 64


class CompiledPredictor:
    """A calibrated classifier in one domain, as an ONNX graph from the input of `codes` to an `Assessment`.

    Args:
        graph: The result of `compile_graph`.
        load_model: Loads the Keras model, which handles any input that the graph was not compiled for.
    """

    classifies = True

    def __init__(self, graph: bytes, load_model: Callable[[], "Disentangler"]) -> None:
        self._session, self._load_model = create_session(graph), load_model
        self._metadata = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        self.class_names: list[str] = self._metadata["class_names"]
        self.classes_listed: bool = self._metadata["classes_listed"]

    def require_calibration(self) -> None:
        """Only a calibrated model is compiled."""

    def assess(self, images: ImageSet, domain: str | None = None) -> Assessment:
        """As the method of `Disentangler`."""
        batches = self._load_batches(images) if domain == self._metadata["domain"] else None
        if batches is None:
            return self._load_model().assess(images, domain)
        results = map_prefetched(lambda batch: self._session.run(Assessment._fields, {INPUT: batch}), batches)
        return Assessment(*map(np.concatenate, zip(*results, strict=True)))

    def _load_batches(self, examples: ImageSet) -> Iterable[np.ndarray] | None:
        """The graph's input in batches, or None if `examples` are not of the kind that the model was fitted on."""
        metadata = self._metadata
        if examples.holds_features != (metadata["size"] is None):
            return None
        examples = examples.with_default_intensity_range(metadata["intensity_range"])
        if examples.holds_features:
            features = examples.matrix(metadata["columns"])
        elif backbone := metadata["backbone"]:
            features = extract_groups(
                examples,
                get_quantized_extractor(backbone["name"], backbone["identity"]),
                metadata["size"],
                [FeatureGroup(*group) for group in backbone["groups"]],
                backbone["group_names"],
                f"{backbone['identity']} 8-bit",
            )
        else:
            return examples.batches(metadata["size"], BATCH_SIZE)
        if features.shape[1] != self._session.get_inputs()[0].shape[1]:
            return None
        return (features[start : start + BATCH_SIZE] for start in range(0, len(features), BATCH_SIZE))


def load_predictor(model: str | Path, domain: str | None = None) -> Predictor:
    """What `zoo.load` returns for `model`, or where that has a graph, a `CompiledPredictor` for `domain`."""
    weights = locate(model).weights
    load_model = functools.cache(lambda: load_file(weights, str(model)))
    if has_nvidia_gpu() or is_float32_requested():
        return load_model()
    backend = os.environ.get("KERAS_BACKEND")
    key = f"predictor {hash_file(weights)} {domain} {backend} {hash_source_files(Path(__file__).parents[1])}"
    graph = get_or_create_bytes(key, lambda: compile_graph(load_model(), domain))
    return CompiledPredictor(graph, load_model) if graph else load_model()


def compile_graph(model: Any, domain: str | None) -> bytes:
    """The graph of a `CompiledPredictor`, with its metadata.

    It is empty unless `model` is a calibrated classifier of this package, on TensorFlow, whose backbone is absent or
    is the frozen one that runs in 8 bits. tf2onnx takes minutes on any other backbone.
    """
    import keras
    import onnx

    from keras_disent.export import onnx_graphs, signatures

    backbone, domain_index = model.backbone, model.get_domain_index(domain)
    has_backbone = backbone.choice is not None
    if (
        keras.backend.backend() != "tensorflow"
        or model.calibration.calibrator is None
        or not type(model).__module__.startswith("keras_disent.")
        or (has_backbone and not (model.takes_features and backbone.get_precision() == "8-bit"))
    ):
        return b""
    size = model.input_size if len(model.get_input_shape()) == 4 else None
    spec = ((None, model.feature_units), "float32") if model.takes_features else ((None, size, size, 3), "uint8")
    graph = onnx_graphs.convert_function(
        signatures.create_function(
            lambda inputs: signatures.compute_outputs(model, inputs, domain_index, Assessment._fields), **{INPUT: spec}
        )
    )
    metadata = {
        "class_names": model.class_names,
        "classes_listed": model.classes_listed,
        "domain": domain,
        "intensity_range": model.get_intensity_range(domain),
        "size": size,
        "columns": model.columns if model.takes_features else (),
        "backbone": has_backbone
        and {
            "name": backbone.choice,
            "identity": backbone.pretrained.identity,
            "groups": backbone.list_groups(),
            "group_names": backbone.group_names,
        },
    }
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(metadata)})
    return graph.SerializeToString()
