"""From a user's options and data to a recipe, including the choice of a default method."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_disent import zoo
from keras_disent.data.image_set import ImageSet
from keras_disent.data.reading import read_classes
from keras_disent.data.sampling import sample_rows
from keras_disent.errors import UserError
from keras_disent.models.base import Disentangler
from keras_disent.models.registry import get_method_name, get_model_class
from keras_disent.options import merge
from keras_disent.runtime.threads import configure_thread_pools
from keras_disent.training.augmentation_check import AUGMENTATION_GROUPS, list_enabled_augmentations
from keras_disent.training.augmentation_selection import AUGMENTATION_OPTIONS
from keras_disent.training.recipe import Recipe, Training, get_default_recipe
from keras_disent.training.splits import DataSplits, read_splits
from keras_disent.training.surrogate_source import build_source_free_splits, build_zero_shot_splits
from keras_disent.zoo.loading import load_network

MAX_IMAGES_MEASURED = 25
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The arguments of `kd.adapt` apart from its data, validated and with their models loaded.

    Attributes:
        method: A name for `get_model_class`, or None to select one from the data.
        preset: The preset's name.
        changes: Recipe overrides, which always have a `model` group.
        start_model: The model to fine-tune.
        backbone_network: A user's own backbone.
    """

    method: str | None
    preset: str
    changes: dict[str, Any]
    start_model: Disentangler | None
    backbone_network: keras.Model | None

    @classmethod
    def from_arguments(
        cls,
        method: Any = None,
        start_from: Any = None,
        preset: str = "compact",
        ablation: str | None = None,
        backbone: Any = None,
        seed: int = 0,
        steps: int | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> Self:
        configure_thread_pools()
        method, network = _get_method_name(method), None
        if is_backbone_file(backbone):
            backbone = load_network(Path(backbone).expanduser())
        if not isinstance(backbone, str | None):
            network, backbone = backbone, "own"
        changes = merge(
            {"model": {}},
            changes or {},
            {"ablation": ablation, "seed": seed},
            {} if steps is None else {"training": {"steps": steps}},
            {} if backbone is None else {"model": {"backbone": backbone}},
        )
        if changes["model"].get("regression"):
            raise UserError("A run trains and scores a classifier. For regression, call the model's `fit` in Python.")
        start_model = None if start_from is None else _load_start_model(start_from, changes["model"], network)
        return cls(method, preset, changes, start_model, network)


def is_backbone_file(backbone: Any) -> bool:
    """Return whether the `backbone` argument is a path, as opposed to a name or a Keras model."""
    return isinstance(backbone, Path) or str(backbone).endswith(".keras")


def resolve_splits(
    options: RunOptions, source: Any, target: Any, test: Any, labelled: Any, classes: Any, skip_damaged: bool
) -> DataSplits:
    """Read the data arguments of `kd.adapt`. Without a `source`, build a surrogate from a model or from `classes`."""
    class_names, start_model = read_classes(classes), options.start_model
    if source is not None:
        model_classes = start_model.class_names if start_model else ()
        return read_splits(source, target, test, labelled, skip_damaged, class_names, model_classes)
    if start_model:
        if class_names:
            raise UserError("With no --source, a model keeps its own classes. Leave --classes, or --from, out.")
        return build_source_free_splits(start_model, target, test, labelled, skip_damaged)
    if options.changes["model"].get("fine_tune"):
        raise UserError("Fine-tuning needs labelled images: give --source.")
    if options.method and not get_model_class(options.method).takes_features:
        raise UserError(f"{options.method} needs labelled images: give --source, or leave --method out.")
    backbone = options.changes["model"].get("backbone")
    return build_zero_shot_splits(class_names, target, test, labelled, backbone, skip_damaged)


def resolve_recipe(splits: DataSplits, options: RunOptions, **fields: Any) -> Recipe:
    """Return the complete recipe for `splits`: the method's defaults for such data, with the user's changes.

    Args:
        splits: The data, of which only the source is inspected.
        options: The user's options.
        **fields: Fields of `Recipe` that say where the data are: `data`, and for a task `task` and `pair`.
    """
    source, start_model, model_changes = splits.source, options.start_model, options.changes["model"]
    side = None if source.holds_features else _measure_median_side(source)
    max_small_side = Training.of(options.changes.get("training", {})).max_small_image_side
    is_small = side is not None and side <= max_small_side and not model_changes.get("backbone")
    method = options.method or _get_method_name(start_model and type(start_model))
    if method is None:
        method = "dicyr" if is_small else "dsr"
        data_description = f"images of about {side} pixels" if side else "features"
        log.info("Method: %s, for %s. --method overrides this.", get_model_class(method).__name__, data_description)

    fields["model"] = {"fine_tune": True} if model_changes.get("fine_tune") else {}
    recipe = get_default_recipe(method, options.preset, is_small and not start_model, **fields)
    if start_model and splits.source_kind == "model":
        recipe = _copy_strong_augmentations(recipe, start_model)
    elif start_model and recipe.training.steps:
        fraction = recipe.but(**options.changes).training.fine_tuning_step_fraction
        recipe = recipe.but(training={"steps": max(1, int(recipe.training.steps * fraction))})
    elif source.holds_own_features:
        if not get_model_class(method).takes_features or model_changes.get("backbone"):
            raise UserError(f"{source.name} holds features, but this method or backbone takes images.")
        recipe = recipe.but(model={"backbone": None, "feature_units": source.take([0]).matrix().shape[1]})
    recipe = resolve_settings(recipe.but(**options.changes), start_model)
    return _enable_augmentation_check(recipe, options.changes)


def resolve_settings(recipe: Recipe, start_model: Disentangler | None) -> Recipe:
    """Return `recipe.resolved(start_model)`, after checking that the model is of the recipe's method."""
    if start_model and not isinstance(start_model, get_model_class(recipe.method)):
        raise UserError(f"--from names a {start_model.method} model, but this run's method is {recipe.method}.")
    return recipe.resolved(start_model)


def _copy_strong_augmentations(recipe: Recipe, start_model: Disentangler) -> Recipe:
    """Keep the start model's strong augmentations, since selecting them again takes a labelled source."""
    names = [AUGMENTATION_OPTIONS[name] for name in recipe.training.strong_augmentations]
    if not names:
        return recipe
    probabilities = {name: getattr(start_model.settings.augment, name) for name in names}
    return recipe.but(training={"strong_augmentations": []}, model={"augment": probabilities})


def _enable_augmentation_check(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """List every enabled augmentation in `checked_augmentations`, apart from those that `changes` set."""
    if "checked_augmentations" in changes.get("training", {}):
        return recipe
    user_set = {name for group in AUGMENTATION_GROUPS for name in dict(changes["model"].get(group, {}))}
    names = [name for name in list_enabled_augmentations(recipe.model) if name not in user_set]
    return recipe.but(training={"checked_augmentations": names})


def _load_start_model(start_from: Any, model_changes: Mapping[str, Any], network: Any) -> Disentangler:
    model = zoo.load(start_from) if isinstance(start_from, str | Path) else start_from.copy()
    model.classes_listed = False  # a run matches every set's classes to its model's by name
    architecture = model.settings.model_dump(mode="json", include=set(model.settings.architecture))
    for key, value in model_changes.items():
        if architecture.get(key, value) != value or (key == "backbone" and network):
            raise UserError(
                f"{key} is fixed at {architecture[key]} by the weights of {start_from}. Leave it, or --from, out."
            )
    if architecture.get("channels") == 1:
        log.warning("%s converts images to grey. If colour decides your classes, train without --from.", start_from)
    return model


def _get_method_name(method: Any) -> str | None:
    if isinstance(method, str | None):
        return method
    return get_method_name(keras.saving.get_registered_name(method))


def _measure_median_side(images: ImageSet) -> int:
    rows = sample_rows(len(images), MAX_IMAGES_MEASURED)
    return int(np.median([min(images.image(row).shape[:2]) for row in rows]))
