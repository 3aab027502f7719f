"""A run's description, which `recipe.json` holds, and whether two descriptions are of the same run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_disent import run_files
from keras_disent.models.registry import get_model_class
from keras_disent.training.recipe import Recipe, Training
from keras_disent.training.splits import DataSplits, compute_fingerprint

Description = dict[str, Any]
LOCATION_KEYS = ("data", "data_dir", "start_from", "backbone_file")
"""These are never compared: the fingerprints say whether the files that they name are the same."""
DEFAULTED_KEYS = ("model", "training", "source_only_share")
"""The parts of a recipe that come from the method's defaults."""
LABELLED_FINGERPRINT, TEST_FINGERPRINT = "fingerprints.labelled", "fingerprints.test"


def read_description(run: Path) -> Description:
    """Read a run's description. An option added since gets its default, which is the behaviour before it existed."""
    saved = run_files.read_recipe(run)
    settings_type = get_model_class(saved["method"]).settings_type
    training, settings = Training.of(saved["training"]), settings_type.of(settings_type.drop_retired(saved["model"]))
    return saved | {"training": training.model_dump(mode="json"), "model": settings.model_dump(mode="json")}


def parse_recipe(description: Description) -> Recipe:
    """Return the recipe within a description."""
    return Recipe.of({key: value for key, value in description.items() if key in Recipe.model_fields})


def match_saved_description(saved: Description, requested: Description, changes: Mapping[str, Any]) -> Description:
    """Return `requested` with the saved run's settings, if an older release started that run under other defaults.

    Args:
        saved: The description in a run directory.
        requested: The description that the present command resolves to.
        changes: The user's recipe overrides. If the saved run contradicts one, `requested` is returned as it is.
    """
    if not saved.get("has_older_defaults") or saved["method"] != requested["method"]:
        return requested
    saved_settings = {key: saved[key] for key in DEFAULTED_KEYS}
    differences = list_differences(saved_settings, {key: requested[key] for key in DEFAULTED_KEYS})
    if any(_is_overridden(key, changes) for key in differences):
        return requested
    return requested | saved_settings | {"has_older_defaults": True}


def compute_comparable_fingerprints(splits: DataSplits, saved: Description) -> dict[str, str]:
    """Return the fingerprints of `splits`, in the form that the `saved` description has for the same data."""
    fingerprints = splits.compute_fingerprints()
    if not (saved.get("has_older_defaults") and splits.labelled):
        return fingerprints
    # Format version 1 hashed the source and the test set with the classes that `labelled` adds.
    for role, examples in ("source", splits.source), ("test", splits.test):
        if examples is not None:
            class_names = list(dict.fromkeys([*splits.source.class_names, *examples.class_names]))
            if saved["fingerprints"].get(role) == compute_fingerprint(examples.with_classes(class_names)):
                fingerprints[role] = saved["fingerprints"][role]
    return fingerprints


def is_test_set_added(saved: Description, requested: Description) -> bool:
    """Return whether only `requested` has a test set."""
    return "test" in requested.get("fingerprints", {}) and "test" not in saved.get("fingerprints", {})


def list_conflicts(saved: Description, requested: Description) -> list[str]:
    """Return the dotted keys that make them different runs. Training never reads the test set, so one may lack it."""
    has_one_test_set = is_test_set_added(saved, requested) or is_test_set_added(requested, saved)
    return [key for key in list_differences(saved, requested) if not (has_one_test_set and key == TEST_FINGERPRINT)]


def list_differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Return the dotted keys whose values differ, apart from `LOCATION_KEYS`."""
    differences = []
    for key in sorted((first.keys() | second.keys()) - {*LOCATION_KEYS, "has_older_defaults"}):
        if isinstance(first.get(key), dict) and isinstance(second.get(key), dict):
            differences += [f"{key}.{inner_key}" for inner_key in list_differences(first[key], second[key])]
        elif first.get(key) != second.get(key):
            differences.append(key)
    return differences


def _is_overridden(dotted_key: str, changes: Any) -> bool:
    for key in dotted_key.split("."):
        if not isinstance(changes, Mapping):  # the whole group is overridden
            return True
        if key not in changes:
            return False
        changes = changes[key]
    return True
