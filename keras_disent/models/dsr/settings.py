"""DSR's options, its presets and its ablations."""

from typing import Any, ClassVar, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from keras_disent.models.feature_model import FeatureSettings
from keras_disent.models.settings import Fraction, Rate
from keras_disent.options import Options, merge
from keras_disent.self_training.active_learning import ActiveLearningOptions


class Head(Options):
    """A classifier on one of the codes."""

    hidden: NonNegativeInt = 0
    """Units in its hidden layer; 0 is no such layer."""
    dropout: Rate = 0.0
    """On the input of its last layer."""


class DSRSettings(FeatureSettings):
    """Every keyword that `DSR(...)` takes. A preset changes some of these defaults."""

    task_units: PositiveInt = 32
    """The width of z_y."""
    task_hidden: NonNegativeInt = 0
    """Units in a hidden layer of H_y, after which the mean of z_y lies within ±1. 0 makes H_y linear."""
    style_units: PositiveInt = 2
    """The width of z_d."""
    cosine_scale: PositiveFloat | None = 7.0
    """The classifier's logits are this many times a cosine. None is an ordinary dense layer."""
    classifier: Head = Head()
    """C_y on z_y."""
    domain_adversary: Head = Head(hidden=64)
    """C_d on z_y."""
    domain_classifier: Head = Head(hidden=16)
    """C_d on z_d."""
    class_adversary: Head = Head(hidden=32)
    """C_y on z_d."""

    delta: NonNegativeFloat = 1.0
    """δ of Eq. 3. It and the next four multiply the `weights` of the terms that they stand before in the paper."""
    lambda_: NonNegativeFloat = 0.01
    """λ of Eq. 3. Where class proportions differ between domains, the authors' 0.15 makes z_y forget the class."""
    omega: NonNegativeFloat = 0.15
    """ω of Eq. 4."""
    beta: NonNegativeFloat = 1.0
    """β of Eq. 5."""
    gamma: NonNegativeFloat = 1.0
    """γ of Eq. 5."""

    names: bool = True
    """Use the class names as a zero-shot prior on the pseudo-labels, if the backbone has a text encoder."""
    noise: NonNegativeFloat = 0.0
    """The deviation of noise on H_y's training features, whose own deviation is 1. A table gets none."""
    label_smoothing: Rate = 0.0
    """More than 0 leaves the domain readable from z_y."""
    least_purity: Fraction = 0.4
    """The `min_neighbor_agreement` of `PseudoLabeler`."""
    active_learning: ActiveLearningOptions = ActiveLearningOptions()
    """How labelled target examples correct the pseudo-labels."""

    paper_terms: ClassVar = ("reconstruction", "divergence", "domain_adversary", "domain", "class_adversary")
    added_terms: ClassVar = ("guesses", "gathering", "dependence")
    retired: ClassVar = (*FeatureSettings.retired, "information", "neighbours", "balance")
    architecture: ClassVar = (
        *(*FeatureSettings.architecture, "task_units", "task_hidden", "style_units", "cosine_scale"),
        *("classifier", "domain_adversary", "domain_classifier", "class_adversary"),
    )
    presets: ClassVar = {
        "compact": {
            "select_features": True,
            "task_hidden": 256,
            "noise": 1,
            "weights": {
                "task": 1,
                "reconstruction": 0.3,
                "divergence": 0.3,
                "domain_adversary": 1,
                "domain": 1,
                "class_adversary": 1,
                "guesses": 1,
                "gathering": 2.5,
                "dependence": 1,
            },
        },
        "paper": {
            "backbone": "resnet50",
            "task_units": 2000,
            "style_units": 2000,
            "normalise": False,
            "cosine_scale": None,
            "classifier": {"hidden": 3000, "dropout": 0.5},
            "domain_adversary": {"hidden": 400, "dropout": 0.9},
            "domain_classifier": {"hidden": 200, "dropout": 0.5},
            "class_adversary": {"hidden": 2000, "dropout": 0.5},
            "lambda_": 0.15,
            "weights": dict.fromkeys(("task", *paper_terms), 1),
        },
    }

    defaults: ClassVar = FeatureSettings.defaults | {
        "compact": merge(FeatureSettings.defaults["compact"], {"training": {"weight_decay": 0.3}}),
        "paper": {
            "training": {
                "steps": 100_000,
                "batch_size": 128,
                "optimizer": "sgd",
                "learning_rate": 0.015,
                "momentum": 0.5,
                "schedule": "constant",
            }
        },
    }

    @classmethod
    def get_ablations(cls) -> dict[str, dict[str, Any]]:
        # The paper trains the whole model, then goes on without the domain module; we switch at half time.
        halfway = {"start": 1, "after": 0.5, "until": 0.5}
        dropped = dict.fromkeys(("domain", "class_adversary", "dependence"), halfway | {"end": 0})
        return super().get_ablations() | {
            "no-names": {"names": False},
            "no-domain-module": {"weights": dropped},
            "no-domain-module-delta2": {"weights": dropped | {"task": halfway | {"end": 2}}},
        }

    @classmethod
    def resolve(cls, preset: str = "compact", ablation: str | None = None, **changes: Any) -> Self:
        settings, unablated = super().resolve(preset, ablation, **changes), super().resolve(preset, **changes)
        # An ablation only removes terms: one that the preset lacks is not enabled for half the run.
        return settings.model_copy(
            update={"weights": {term: unablated.weights[term] and settings.weights[term] for term in unablated.weights}}
        )

    def get_coefficient(self, term: str) -> float:
        """The factor on `term` when Eq. 5 is written out."""
        return {
            "task": self.beta * self.delta,
            "domain_adversary": self.beta * self.lambda_,
            "domain": self.gamma,
            "class_adversary": self.gamma * self.omega,
        }.get(term, 1.0)
