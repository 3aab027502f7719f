"""The settings common to all methods: the loss terms' weights and schedules, the backbone, and the ablations."""

from typing import Annotated, Any, ClassVar, Self

import pydantic
from pydantic import NonNegativeFloat

from keras_disent.backbones.backbone import OWN
from keras_disent.backbones.pretrained import BACKBONES, UNTRAINED
from keras_disent.errors import make_unknown_name_error
from keras_disent.options import Options, merge
from keras_disent.uncertainty.settings import CalibrationSettings

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]
SCALED_PRESETS = ("zoo", "large")
"""The presets that are defined as overrides of `compact`."""


class Ramp(Options):
    """A weight that goes linearly from `start` to `end` between the fractions `after` and `until` of a schedule.

    The schedule is the first `fit`, or the first after `restart_schedules`. The weight then stays at `end`.
    """

    start: NonNegativeFloat = 0
    end: NonNegativeFloat
    after: Fraction = 0
    until: Fraction = 1


class Settings(Options):
    """A method's options. A subclass defines its presets and lists its loss terms."""

    presets: ClassVar[dict[str, dict[str, Any]]]
    """`compact` and `paper`, as overrides of the fields' defaults."""
    large: ClassVar[dict[str, Any]] = {}
    """The `large` preset, as overrides of `compact`."""
    zoo: ClassVar[dict[str, Any]] = {}
    """The `zoo` preset, as overrides of `compact`."""
    defaults: ClassVar[dict[str, dict[str, Any]]] = {"compact": {"training": {"steps": 200}}}
    """Each preset's recipe for a user's own data, as in a task's file. `small_images` or `fine_tune` amend it."""
    paper_terms: ClassVar[tuple[str, ...]]
    """The paper's terms, apart from `task`."""
    added_terms: ClassVar[tuple[str, ...]]
    """The terms that the paper lacks. A subclass's extend those that it inherits."""
    architecture: ClassVar[tuple[str, ...]]
    """The options that the weights depend on, which fine-tuning keeps."""
    retired: ClassVar[tuple[str, ...]] = ()
    """Options and terms of training that earlier releases saved."""

    weights: dict[str, NonNegativeFloat | Ramp] = pydantic.Field(default_factory=dict)
    """The weight of each term. One that is absent or 0 is not computed."""
    use_target: bool = True
    """False drops the target before anything sees it."""
    backbone: str | None = None
    """`siglip2-base`, `dinov2-small`, `dinov2-base`, `resnet50`, the untrained `small-cnn`, or a Keras model."""
    fine_tune: bool = False
    """Train the backbone too."""
    backbone_rate: Fraction = 0.01
    """In fine-tuning, the backbone's learning rate as a fraction of the optimizer's."""
    calibration: CalibrationSettings = CalibrationSettings()
    """The parameters of confidence, novelty and the accuracy estimate. They take effect at the next calibration."""

    @pydantic.model_validator(mode="after")
    def _validate_backbone(self) -> Self:
        if self.backbone not in (*BACKBONES, OWN, None):
            raise make_unknown_name_error("backbone", str(self.backbone), BACKBONES)
        if self.backbone is None and self.fine_tune:
            raise ValueError("fine_tune needs a backbone and images, not a matrix of features")
        if self.backbone == UNTRAINED and not self.fine_tune:
            raise ValueError(f"{UNTRAINED} starts untrained, so set model.fine_tune=true and model.backbone_rate=1")
        return self

    @property
    def pixel_size(self) -> int | None:
        """The size at which training, scores and the report all read the images, so that they are decoded once."""
        return None

    @pydantic.field_validator("weights")
    @classmethod
    def _validate_term_names(cls, weights: dict[str, Any]) -> dict[str, Any]:
        for name in weights:
            if name not in cls.list_terms():
                raise make_unknown_name_error("loss term", name, cls.list_terms())
        return weights

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declared_terms = (term for base in reversed(cls.__mro__) for term in vars(base).get("added_terms", ()))
        cls.added_terms = tuple(dict.fromkeys(declared_terms))

    @classmethod
    def drop_retired(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """The `saved` settings without the options and loss terms that are `retired`."""
        options = {key: value for key, value in saved.items() if key not in cls.retired}
        weights = {term: weight for term, weight in saved["weights"].items() if term not in cls.retired}
        return options | {"weights": weights}

    @classmethod
    def list_terms(cls) -> tuple[str, ...]:
        """The names of all loss terms."""
        return ("task", *cls.paper_terms, *cls.added_terms)

    @classmethod
    def get_ablations(cls) -> dict[str, dict[str, Any]]:
        """Each ablation, as overrides of the settings. None changes the network or the source's augmentation."""
        return {
            "source-only": {"use_target": False, "weights": dict.fromkeys(cls.paper_terms + cls.added_terms, 0)},
            "paper-objective": {"weights": dict.fromkeys(cls.added_terms, 0)},
            "additions-only": {"weights": dict.fromkeys(cls.paper_terms, 0)},
        }

    @classmethod
    def resolve(cls, preset: str = "compact", ablation: str | None = None, **changes: Any) -> Self:
        """Merge the `preset`, then `changes`, then the `ablation`; later values take precedence."""
        presets = {name: merge(cls.presets["compact"], getattr(cls, name)) for name in SCALED_PRESETS} | cls.presets
        if preset not in presets:
            raise make_unknown_name_error("preset", preset, presets)
        if ablation is not None and ablation not in cls.get_ablations():
            raise make_unknown_name_error("ablation", ablation, cls.get_ablations())
        return cls.of(presets[preset], changes, cls.get_ablations()[ablation] if ablation else {})
