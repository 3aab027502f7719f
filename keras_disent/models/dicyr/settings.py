"""DiCyR's settings, its presets, and its default recipe for user data."""

from typing import Any, ClassVar, Literal, Self, get_args

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from keras_disent.layers.augmentation import Augmentation
from keras_disent.models.settings import Fraction, Rate, Settings
from keras_disent.options import Options

OwnNetwork = Literal["compact", "deep", "layered"]
PublishedNetwork = Literal["table4", "table5", "table5-wide", "table6", "table7", "authors-svhn", "authors-svhn-mnist"]
MIN_ALIGNMENT_IMAGES = 100
GEOMETRIC_AUGMENTATION = {
    "plain_border": True,
    "rotate": 12,
    "zoom": 0.45,
    "stretch": 0.3,
    "shear": 0.2,
    "shift": 0.08,
    "elastic": 0.02,
}
DEFAULT_AUGMENTATION = GEOMETRIC_AUGMENTATION | {"blur": 0.05, "gamma": 0.6, "lighting": 0.2, "noise": 0.3}


class Anchoring(Options):
    """How an `anchored` model computes and applies its prior: the target's probabilities at the start of `fit`."""

    probability_floor: PositiveFloat = 0.02
    """Added to the prior and to the current probabilities, so that a confident model can override a wrong prior."""
    neighbor_count: NonNegativeInt = 10
    """Neighbors per image in the graph over which label propagation smooths the prior. 0 disables smoothing."""
    propagation_alpha: Rate = 0.8
    """The weight of the neighbors in each iteration of label propagation."""
    propagation_iterations: NonNegativeInt = 20
    """Iterations of label propagation."""


class StyleAlignmentOptions(Options):
    """How `align_style` fits its change of coordinates."""

    image_count: int = pydantic.Field(default=9000, ge=MIN_ALIGNMENT_IMAGES)
    """The maximum number of training images of each domain to fit on."""
    min_polar_gain: NonNegativeFloat = 0.1
    """Two units take polar coordinates if that lowers their mutual information by more than this many nats."""
    harmonic_count: NonNegativeInt = 4
    """The number of Fourier terms per angle whose trend is subtracted from the other units."""


class DiCyRSettings(Settings):
    """The keyword arguments of `DiCyR(...)`. The defaults are those of the `compact` preset."""

    network: Literal[OwnNetwork, PublishedNetwork] = "compact"
    """One of our three, a table of the paper (`table5-wide` is for MNIST → SVHN), or one from the authors' code."""
    size: int = pydantic.Field(32, ge=16, le=128, multiple_of=8)
    """The height and width that images are resized to."""
    channels: Literal[1, 3] = 3
    """1 converts to grayscale."""
    width: PositiveInt = 32
    """Filters in the first layer of our networks. The other layers scale with it."""
    task_units: PositiveInt = 32
    """The width of the task code τ."""
    style_units: PositiveInt = 4
    """The width of the style code σ."""
    shape_units: NonNegativeInt = 0
    """How many of the `task_units` encode the object's shape and are hidden from the classifier. `layered` only."""
    shape_deviation: PositiveFloat = 0.5
    """The standard deviation of the shape units. Below 1, the class dominates distances between task codes."""
    dropout: Rate = 0.0
    """The dropout rate on the classifier's input."""
    regression: bool = False
    """Predict numbers instead of classes."""

    margin: NonNegativeFloat = 1.0
    """The margin of C4's triplet loss."""
    distance: Literal["norm", "mean-square"] = "norm"
    """How C3, C4 and the cross-domain loss compare codes: by ‖a − b‖₂ as in the paper, or as in the authors' code."""
    independence_form: Literal["codes", "directions", "cosines", "reversed-cosines"] = "codes"
    """What C3 compares with its prediction: the detached code, or the detached L2-normalized code (`directions`), which
    unbounded codes need. The authors' code compares elementwise cosines and does not detach: the code receives the
    gradient with one domain (`cosines`), and its negative with two (`reversed-cosines`)."""
    crossed_style_heads: bool = False
    """As in the authors' adaptation code, C3 and the triplet's negative use the other domain's style head."""
    cycle_form: Literal["codes", "outputs", "cross-entropy"] = "codes"
    """What C4 compares: task codes, classifier outputs, or, as in the authors' code, outputs with (pseudo-)labels."""
    cycle_task_weight: NonNegativeFloat = 1.0
    """The weight of that comparison within C4, where the triplet loss has weight 1."""
    cross_domain_form: Literal["codes", "outputs", "cross-entropy"] = "cross-entropy"
    """Distances between task codes (Section 4.2) or outputs (Section 5.2), or our cross-entropy on the outputs."""
    reconstructed: PositiveInt | None = 32
    """The number of images of each domain's batch that C2 reconstructs. None means all."""
    cycled: PositiveInt | None = 8
    """The number of images of each domain's batch that C4 and the cross-domain loss use. None means all."""

    augment: Augmentation = Augmentation()
    """The augmentation of source images."""
    strong_augment: Augmentation = Augmentation()
    """The augmentation of target images in the pseudo-label loss."""
    style_noise: NonNegativeFloat = 0.3
    """An addition: the standard deviation of Gaussian noise on the decoder's style input during training."""
    structure: NonNegativeFloat = 0.0
    """An addition: the weight of `losses.structure` within C2, which makes low-contrast shapes count."""
    shield_task_code: bool = False
    """An addition: stop the decoder's gradient at the task code, so that reconstruction trains only the style code."""
    dependence_form: Literal["hsic", "unbiased"] = "hsic"
    """`unbiased` removes the class from the style code without reducing the code's rank."""
    narrow_kernel_weight: NonNegativeFloat = 2.0
    """The argument of that name of `losses.unbiased_dependence`."""
    decorrelation_weight: NonNegativeFloat = 0.2
    """The argument of that name of `losses.unbiased_dependence`."""
    confidence: Fraction = 0.9
    """The probability above which a pseudo-label counts. With `anchored`, a class's threshold can be lower."""
    balance: Fraction = 0.0
    """The strength of distribution alignment toward equal target classes. `anchored` scales it by class coverage."""
    anchored: bool = False
    """An addition for adapting a trained model: pseudo-labels are multiplied by a prior (the predictions at the start
    of `fit`), each class has its own confidence threshold, and both domains share their batch statistics."""
    anchoring: Anchoring = Anchoring()
    """The parameters of that prior."""
    align_style: bool = False
    """An addition: `calibrate`, which ends each training, fits an invertible change of coordinates without labels, to
    separate the factors in the style code. `encode` applies it and `decode` inverts it. It needs 100 images."""
    style_alignment: StyleAlignmentOptions = StyleAlignmentOptions()
    """The parameters of that fit."""

    paper_terms: ClassVar = ("reconstruction", "independence", "cycle", "cross_domain")
    added_terms: ClassVar = ("information", "pseudo_label", "dependence", "compactness")
    architecture: ClassVar = (
        *("network", "backbone", "size", "channels", "width", "task_units", "style_units", "shape_units"),
        *("shape_deviation", "regression"),
    )
    large: ClassVar = {"width": 96}
    zoo: ClassVar = {
        "network": "layered",
        "size": 32,
        "width": 24,
        "shield_task_code": True,
        "cycle_form": "cross-entropy",
        "reconstructed": None,
        "cycled": 8,
        "dependence_form": "unbiased",
    }
    presets: ClassVar = {
        "compact": {
            "weights": {
                "task": 1,
                "reconstruction": 10,
                "independence": 0.02,
                "cycle": 0.03,
                "cross_domain": {"end": 0.3, "after": 0.1, "until": 0.4},
                "pseudo_label": {"end": 1, "after": 0.05, "until": 0.3},
                "dependence": 1,
            },
            "augment": {"rotate": 8, "zoom": 0.15, "shift": 0.06},
            "strong_augment": {"rotate": 15, "zoom": 0.2, "shift": 0.1, "shear": 0.2, "erase": 0.25},
        },
        "paper": {
            "network": "table6",
            "task_units": 150,
            "style_units": 150,
            "dropout": 0.55,
            "distance": "mean-square",
            "independence_form": "directions",
            "cycle_form": "cross-entropy",
            "cross_domain_form": "codes",
            "reconstructed": None,
            "cycled": None,
            "style_noise": 0,
            "weights": {
                "task": 1,
                "reconstruction": 1,
                "independence": 0.5,
                "cycle": 0.5,
                "cross_domain": {"end": 5},
            },
        },
    }

    defaults: ClassVar = {  # for user data: no setting assumes digits or flips an image
        "compact": {
            "source_only_share": 2.4,
            "training": {
                "steps": 500,
                "batch_size": 48,
                "learning_rate": 5e-3,
                "weight_decay": 0.15,
                "warm_start": True,  # early pseudo-labels can merge two classes
                "strong_augmentations": ["colour", "polarity", "texture"],
            },
            "model": {
                "width": 24,
                "task_units": 64,
                "dropout": 0.2,
                "anchored": True,
                "confidence": 0.95,
                "balance": 1,
                "reconstructed": 16,
                "cycled": 4,
                "augment": DEFAULT_AUGMENTATION,
                "strong_augment": DEFAULT_AUGMENTATION | {"erase": 0.25},
                "weights": {"reconstruction": 5, "pseudo_label": 1, "dependence": 2},
            },
        },
        "zoo": {"training": {"steps": 4000, "optimizer": "muon"}},
        "large": {"training": {"steps": 12_000, "batch_size": 128, "learning_rate": 3e-3}},  # also for tasks
        "paper": {"training": {"epochs": 50, "learning_rate": 5e-4, "schedule": "drop"}},
    }

    @property
    def pixel_size(self) -> int:
        return self.size

    @property
    def code_units(self) -> int:
        """The width of the decoder's input."""
        return self.task_units + self.style_units

    @property
    def class_units(self) -> int:
        """The number of task units that the classifier reads."""
        return self.task_units - self.shape_units

    @classmethod
    def get_ablations(cls) -> dict[str, dict[str, Any]]:
        ablations = super().get_ablations()
        ablations["paper-objective"] |= {"style_noise": 0, "structure": 0}
        ablations["paper-objective"] |= dict.fromkeys(("shield_task_code", "anchored", "align_style"), False)
        return ablations

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.cycled == 1:
            raise ValueError("cycled must be at least 2: images exchange styles with each other")
        if self.backbone and self.network != "compact":
            raise ValueError("a backbone replaces the convolutions of network='compact', and works with no other")
        if self.shape_units and (self.network != "layered" or self.shape_units >= self.task_units):
            raise ValueError("shape_units needs network='layered' and must be less than task_units")
        if self.anchored and self.regression:
            raise ValueError("anchored needs classes, and cannot be combined with regression")
        if self.crossed_style_heads and self.network in get_args(OwnNetwork):
            raise ValueError(f"crossed_style_heads needs one of the published networks, not {self.network!r}")
        if self.align_style and self.network not in get_args(OwnNetwork):
            raise ValueError(f"align_style needs the narrow style code of our networks, not that of {self.network!r}")
        return self
