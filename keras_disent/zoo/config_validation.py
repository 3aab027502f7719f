"""The allowlist of objects that a model file may ask Keras to construct.

Safe mode rejects only serialised Python. It still imports any module of Keras or keras-hub that a file names, calls
most public Keras functions through a `Lambda`, and builds layers that open a path on the local disk.
"""

import sys
from collections.abc import Iterator
from typing import Any

import keras

from keras_disent.errors import UserError

DATA_CLASS_NAMES = {"__tuple__", "__keras_tensor__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__"}
ALLOWED_BASE_CLASSES = (
    keras.Operation,
    keras.Initializer,
    keras.Regularizer,
    keras.constraints.Constraint,
    keras.DTypePolicy,
)
UNSAFE_LAYER_NAMES = {
    *("Lambda", "TFSMLayer", "TorchModuleWrapper", "FlaxLayer"),  # they call arbitrary functions
    *("IndexLookup", "TextVectorization", "PreprocessingLayer"),  # they read a vocabulary from a path
}


def validate_config(config: dict[str, Any], display_name: str) -> None:
    """Reject a configuration that names anything but layers and their components, without importing what it names."""
    for entry in _iterate_entries(config | {"compile_config": None}):
        if not _is_allowed(entry):
            name = entry.get("config") if entry["class_name"] == "function" else entry["class_name"]
            raise UserError(
                f"{display_name} was not loaded: it asks for {str(name)[:80]!r}, which is not a plain Keras layer and "
                "could run code. If you trust the file, load it with keras.saving.load_model."
            )


def _iterate_entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every object that the configuration names, at any depth."""
    pending = [config]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if "class_name" in value:
                yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _is_allowed(entry: dict[str, Any]) -> bool:
    name, module = str(entry["class_name"]), str(entry.get("module"))
    if name in DATA_CLASS_NAMES:
        return True
    if name == "function":
        return module in ("builtins", "keras.activations") and entry.get("config") in dir(keras.activations)
    if "module" not in entry:  # Keras would hand it to its legacy loader, which validates less
        return False
    if module.startswith("keras_hub."):
        import keras_hub  # noqa: F401
    # In Keras's own order: what this process has registered, then the module.
    resolved = keras.saving.get_registered_object(str(entry.get("registered_name", name)))
    if resolved is None and module.split(".")[0] in ("keras", "keras_hub"):
        resolved = getattr(sys.modules.get(module), name, None)
    return (
        isinstance(resolved, type)
        and resolved.__name__ == name
        and issubclass(resolved, ALLOWED_BASE_CLASSES)
        and not issubclass(
            resolved, keras.layers.JaxLayer
        )  # not by name: on JAX, every layer has a base class of that name
        and UNSAFE_LAYER_NAMES.isdisjoint(base.__name__ for base in resolved.__mro__)
    )
