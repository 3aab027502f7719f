"""The calibrator's parameters. A model's settings hold them as `calibration`."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from keras_disent.options import Options

OpenFraction = Annotated[float, Field(gt=0, lt=1)]


class CalibrationSettings(Options):
    """Parameters of `Calibrator`. `python -m benchmarks uncertainty fit` refits the `_weight` and `_width` values."""

    level: OpenFraction = 0.9
    """The confidence level of the accuracy estimate's interval."""
    drift_significance: OpenFraction = 0.01
    """The p-value below which drift is detected."""
    min_label_count: PositiveInt = 20
    """From this many random target labels, the interval rests on the labels alone."""

    projection_units: PositiveInt = 768
    """Wider embeddings are projected to this many dimensions, which bounds the size of the saved state."""
    cluster_count: PositiveInt = 64
    """The maximum number of cluster centers."""
    fold_count: Annotated[int, Field(ge=2)] = 5
    """Cross-validation folds for the held-out source reference."""
    source_penalty: PositiveFloat = 0.3
    """The L2 penalty of the ridge classifier that is fitted on labels alone."""
    joint_penalty: PositiveFloat = 1.0
    """The L2 penalty of the ridge classifier that is also fitted on the target's predictions."""

    joint_margin_weight: NonNegativeFloat = 3.0
    """Log-odds of a correct prediction per unit of the predicted class's margin in the joint ridge classifier."""
    source_margin_weight: NonNegativeFloat = 2.5
    """The same for its margin in the source ridge classifier."""
    softmax_weight: NonNegativeFloat = 0.2
    """The same for the log-odds of the model's own softmax."""
    ood_penalty: NonNegativeFloat = 4.0
    """Log-odds that a row loses at twice the out-of-distribution threshold."""

    disagreement_sharpness: PositiveFloat = 8.0
    """A row's disagreement is `sigmoid(-disagreement_sharpness * source margin)`."""
    disagreement_weight: NonNegativeFloat = 0.6
    """The estimated error rate per unit of a batch's mean disagreement."""
    novelty_weight: NonNegativeFloat = 3.0
    """Added to `disagreement_weight` per unit of the novel fraction above `max_source_novel_fraction`."""
    no_shift_distance: PositiveFloat = 0.1
    """The distance at which the held-out source accuracy keeps 1/e of its weight in the estimate."""
    no_shift_margin_change: PositiveFloat = 0.5
    """The change in mean source margin, in standard deviations, that has the same effect."""
    lower_distance_width: NonNegativeFloat = 0.1
    """The standard deviation of the accuracy below the estimate, per unit of squared distance."""
    lower_disagreement_width: NonNegativeFloat = 1.4
    """The same per unit of distance times disagreement."""
    lower_novelty_width: NonNegativeFloat = 1.5
    """The same per unit of the squared novel fraction above `max_source_novel_fraction`."""
    upper_distance_width: NonNegativeFloat = 0.3
    """The standard deviation of the accuracy above the estimate, per unit of squared distance."""
    upper_disagreement_width: NonNegativeFloat = 0.4
    """The same per unit of disagreement."""
    min_standard_error: NonNegativeFloat = 0.01
    """The error in accuracy that remains with unlimited rows: the reference is a proxy for the model."""

    novelty_threshold: OpenFraction = 0.5
    """A row's novelty is 1 where its class similarity is this fraction of the reference similarity."""
    reference_quantile: OpenFraction = 0.75
    """The reference similarity is this quantile of the inference domain's class similarities..."""
    min_reference_fraction: NonNegativeFloat = 0.8
    """...and at least this fraction of the held-out source's median, so that a whole target can be novel."""
    max_source_novel_fraction: OpenFraction = 0.05
    """The reference similarity is lowered until at most this fraction of the held-out source is novel."""
    ood_quantile: OpenFraction = 0.99
    """The out-of-distribution threshold is this quantile of the inference domain's distance to a cluster center..."""
    source_ood_quantile: OpenFraction = 0.9
    """...and at least this quantile of the source's."""

    min_name_similarity: PositiveFloat = 0.05
    """In a zero-shot run, the image-text cosine below which an image matches no class name."""
    full_name_similarity: PositiveFloat = 0.1
    """The image-text cosine from which the zero-shot softmax is taken at face value."""
    name_error_factor: Annotated[float, Field(ge=1)] = 2.0
    """The lower bound of a zero-shot run allows for this multiple of the estimated error rate."""
