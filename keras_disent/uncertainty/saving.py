"""Saving a `Calibrator` with a model's weights, and reading the state of format version 1."""

import dataclasses
import json
from typing import Any

import keras
import numpy as np

from keras_disent.uncertainty.calibrator import Calibrator
from keras_disent.uncertainty.drift import DriftReference
from keras_disent.uncertainty.reference import SourceReference
from keras_disent.uncertainty.settings import CalibrationSettings
from keras_disent.uncertainty.state import CalibrationState

GROUPS = {"state": CalibrationState, "source_reference": SourceReference, "drift_reference": DriftReference}
PLAIN_ATTRIBUTES = ("target_estimate", "estimate_cap", "uses_labels")
VERSION_1_ARRAYS = {
    "center": "centre",
    "joint_weights": "joint",
    "source_weights": "source",
    "class_means": "means",
    "similarity_weights": "correction",
    "cluster_centers": "landmarks",
    "channel_range": "looks",
}
VERSION_1_SCALARS = {"ood_threshold": "reach", "reference_similarity": "usual", "offset": "offset"}
VERSION_1_SETTINGS = {
    "joint_margin_weight": 5.5,
    "source_margin_weight": 1.6,
    "softmax_weight": 0.0,
    "ood_penalty": 4.0,
    "novelty_threshold": 0.55,
}


class Calibration(keras.layers.Layer):
    """Holds a model's `calibrator`. It has no variables, so training neither reads nor changes it.

    An array is stored as `GROUP.FIELD`. Everything else is in `config`, as the bytes of a JSON object.
    """

    def __init__(self) -> None:
        super().__init__(name="calibration")
        self.calibrator: Calibrator | None = None
        self.built = True

    def save_own_variables(self, store: Any) -> None:
        if self.calibrator is None:
            return
        config = {name: getattr(self.calibrator, name) for name in PLAIN_ATTRIBUTES}
        config["settings"] = self.calibrator.settings.model_dump()
        for group in GROUPS:
            if (record := getattr(self.calibrator, group)) is None:
                continue
            config[group] = {}
            for name, value in vars(record).items():
                if isinstance(value, np.ndarray):
                    store[f"{group}.{name}"] = value
                else:
                    config[group][name] = value
        store["config"] = np.frombuffer(json.dumps(config).encode(), "uint8")

    def load_own_variables(self, store: Any) -> None:
        if "config" in (keys := set(store.keys())):
            self.calibrator = _read_calibrator(store)
        else:  # a model that was saved during `fit`, or before calibration existed, has no keys
            self.calibrator = _read_version_1(store) if keys else None


def _read_calibrator(store: Any) -> Calibrator:
    config = json.loads(np.asarray(store["config"]).tobytes())
    calibrator = Calibrator(CalibrationSettings.of(config["settings"]))
    for name in PLAIN_ATTRIBUTES:
        setattr(calibrator, name, config[name])
    for group in GROUPS.keys() & config.keys():
        array_names = {field.name for field in dataclasses.fields(GROUPS[group])} - config[group].keys()
        arrays = {name: np.asarray(store[f"{group}.{name}"], "float32") for name in array_names}
        setattr(calibrator, group, GROUPS[group](**arrays, **config[group]))
    return calibrator


def _read_version_1(store: Any) -> Calibrator:
    """The same confidence and novelty as the release that saved it. It has no reference for an estimate or drift."""
    fields: dict[str, Any] = {name: np.asarray(store[key], "float32") for name, key in VERSION_1_ARRAYS.items()}
    fields |= {name: np.asarray(store[key]).item() for name, key in VERSION_1_SCALARS.items()}
    calibrator = Calibrator(CalibrationSettings.of(VERSION_1_SETTINGS))
    calibrator.state = CalibrationState(projection_signs=np.zeros(0, "float32"), max_norm=1e30, **fields)
    return calibrator
