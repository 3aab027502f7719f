"""The surrogate source of a run without a labelled one, built from class names or from a trained model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_disent import data
from keras_disent.backbones import zero_shot
from keras_disent.backbones.backbone import Backbone
from keras_disent.backbones.pretrained import DEFAULT
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list
from keras_disent.data.sampling import sample
from keras_disent.errors import UserError
from keras_disent.self_training import sample_selection
from keras_disent.training.splits import DataSplits, read_splits

MAX_PSEUDO_LABELLED = 20_000


def _read_other_splits(
    class_names: Sequence[str],
    holds_features: bool,
    target: Any,
    test: Any,
    labelled: Any,
    skip_damaged: bool,
    **options: Any,
) -> DataSplits:
    """Read and validate the other sets before any slow step, with a placeholder source that has only the classes."""
    shape = (len(class_names), 1) if holds_features else (len(class_names), 1, 1, 3)
    placeholder = data.as_image_set(np.zeros(shape, "float32" if holds_features else "uint8"), np.array(class_names))
    return read_splits(placeholder.with_classes(class_names), target, test, labelled, skip_damaged, **options)


def build_zero_shot_splits(
    names: Sequence[str], target: Any, test: Any, labelled: Any, backbone: str | None, skip_damaged: bool = False
) -> DataSplits:
    """Read the sets, with a source made of the target images that best match each of the class `names`."""
    if len(names) < 2 or target is None:
        raise UserError(
            "With no --source, give the images as --target, and the names of two classes or more as --classes."
        )
    if opaque_names := [name for name in names if not zero_shot.is_descriptive(name)]:
        raise UserError(f"With no --source, a class's name must say what it shows, unlike {format_list(opaque_names)}.")
    splits = _read_other_splits(names, False, target, test, labelled, skip_damaged, classes=names)
    target = splits.target
    assert target is not None
    encoder = Backbone(backbone or DEFAULT, None)
    if target.holds_features or (text_embeddings := encoder.embed_class_names(names)) is None:
        raise UserError(f"With no --source, the target must be images, and the backbone {DEFAULT}, which reads names.")
    features, labels = zero_shot.build_surrogate_source(encoder.extract_features(target), text_embeddings)
    source = data.as_image_set((features, np.take(names, labels))).with_classes(names)
    source = dataclasses.replace(source, name="the class names", extracted_by=str(encoder.choice))
    return splits._replace(source=source, source_kind="names")


def build_source_free_splits(
    model: Any, target: Any, test: Any, labelled: Any, skip_damaged: bool = False
) -> DataSplits:
    """Read the sets, with a source made of examples that a trained `model` labels."""
    if target is None:
        raise UserError("With --from and no --source, give the images to adapt to as --target.")
    if not model.classifies:
        raise UserError("--from names a model that predicts numbers, and a run trains a classifier.")
    holds_features = model.takes_features and model.settings.backbone is None
    splits = _read_other_splits(model.class_names, holds_features, target, test, labelled, skip_damaged)
    assert splits.target is not None
    examples, labels = _select_surrogate_examples(model, splits.target)
    source = dataclasses.replace(
        examples, name="the model's own examples", labels=labels, class_names=tuple(model.class_names)
    )
    return splits._replace(source=source.with_classes(splits.source.class_names), source_kind="model")


def _select_surrogate_examples(model: Any, target: ImageSet) -> tuple[ImageSet, np.ndarray]:
    """Return the target examples that `model` is confident of, and their pseudo-labels."""
    embeddings, _, probabilities = model.traits(sampled := sample(target, MAX_PSEUDO_LABELLED))
    rows, labels = sample_selection.select_confident_rows(embeddings, probabilities)
    return sampled.take(rows), labels
