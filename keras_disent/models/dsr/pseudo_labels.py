"""The pseudo-labels that DSR trains on, from `PseudoLabeler` and any labelled target examples."""

from collections.abc import Callable

import numpy as np

from keras_disent.models.calibrating import HeldOutPredictions
from keras_disent.models.feature_model import TrainingFeatures
from keras_disent.self_training.active_learning import ActiveLearningOptions, GaussianProcessLearner
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.linear_probe import encode_one_hot
from keras_disent.self_training.pseudo_labeler import PseudoLabeler


def compute_pseudo_labels(
    labeler: PseudoLabeler,
    features: TrainingFeatures,
    *,
    class_count: int,
    groups: tuple[FeatureGroup, ...],
    compute_zero_shot_logits: Callable[[np.ndarray], np.ndarray] | None,
    model_probabilities: np.ndarray | None,
    active_learning: ActiveLearningOptions,
) -> tuple[np.ndarray, HeldOutPredictions | None]:
    """Fit `labeler`. Returns a class index for each target row, and leave-one-out predictions of any labelled ones.

    Args:
        labeler: Unfitted.
        features: With a target, and with two classes or more in the source.
        class_count: The model's, which may exceed the source's.
        groups: Of the features' columns.
        compute_zero_shot_logits: From features to logits for all the model's classes, if names can be used.
        model_probabilities: A trained model's, for the target and then the labelled target rows. They are the prior
            where the source is a surrogate, and they keep the classes that only the model remembers.
        active_learning: For labelled target rows.
    """
    assert features.target is not None
    target_count, source_count = len(features.target), len(features.source)
    target = np.vstack([features.target, features.labelled_target]) if len(features.target_labels) else features.target
    classes, probabilities = np.unique(features.labels), np.zeros((len(target), class_count), "float32")
    is_open, prior = np.ones(len(target), bool), None
    if model_probabilities is not None:
        predicted = model_probabilities.argmax(1)
        is_open = ~np.isin(predicted, features.remembered_classes)
        probabilities[~is_open] = encode_one_hot(predicted[~is_open], class_count)
        if features.is_surrogate_source:
            prior = model_probabilities[np.ix_(is_open, classes)]

    rows = np.vstack([features.source, target if is_open.all() else target[is_open]])
    labeler.fit(
        rows,
        np.r_[features.labels, np.full(is_open.sum(), -1)],
        np.r_[features.sample_weight, np.ones(is_open.sum())],
        zero_shot_logits=compute_zero_shot_logits(rows)[:, classes] if compute_zero_shot_logits else None,
        feature_groups=groups,
        surrogate_source=features.is_surrogate_source,
        prior_probabilities=prior,
    )
    probabilities[np.ix_(is_open, classes)] = labeler.label_distributions_[source_count:]

    held_out = None
    if len(features.target_labels):
        source = None if features.is_surrogate_source else (labeler.scaler_.transform(features.source), features.labels)
        learner = GaussianProcessLearner(
            labeler.scaler_.transform(target, True), probabilities, source, active_learning
        )
        probabilities = learner.fit(np.arange(target_count, len(target)), features.target_labels).predict_proba()
        held_out = HeldOutPredictions(features.target_labels, learner.predict_held_out())
    return probabilities[:target_count].argmax(1).astype("int32"), held_out
