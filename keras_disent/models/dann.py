"""DANN (Ganin et al.): a classifier whose task code is made domain-invariant by an adversary. It has no style code."""

from typing import ClassVar

import keras
from keras import ops
from keras.layers import Dense

from keras_disent import losses
from keras_disent.layers import GradientReversal, Stack
from keras_disent.models.domains import SOURCE, TARGET
from keras_disent.models.feature_model import FeatureModel, FeatureSettings
from keras_disent.tensors import Batch, Tensor, Terms

AUGMENT = {"plain_border": True, "rotate": 10, "zoom": 0.3, "shift": 0.08, "gamma": 0.5}
FINE_TUNING_WEIGHTS = {"domain_adversary": {"end": 0.3}}  # on frozen features, this weight erases the class


class DANNSettings(FeatureSettings):
    """Every keyword that `DANN(...)` takes."""

    task_units: int = 128

    paper_terms: ClassVar = ("domain_adversary",)
    added_terms: ClassVar = ()
    architecture: ClassVar = (*FeatureSettings.architecture, "task_units")
    presets: ClassVar = {
        "compact": {"select_features": True, "weights": {"task": 1, "domain_adversary": {"end": 0.001, "until": 0.5}}}
    }
    defaults: ClassVar = FeatureSettings.defaults | {
        "small_images": {
            "training": {"steps": 2000, "batch_size": 64, "learning_rate": 1e-3, "weight_decay": 0.05},
            "model": {
                "backbone": "small-cnn",
                "fine_tune": True,
                "select_features": False,  # the untrained backbone's statistics do not last
                "backbone_rate": 1,
                "augment": AUGMENT,
                "weights": FINE_TUNING_WEIGHTS,
            },
        }
    }


@keras.saving.register_keras_serializable("keras_disent")
class DANN(FeatureModel):
    """The baseline that adaptation papers compare with. The arguments are those of `Disentangler`."""

    method = "dann"
    citation = "Ganin et al., *Domain-Adversarial Training of Neural Networks*"
    has_style = False
    settings_type = DANNSettings
    head_attributes = ("classifier",)
    settings: DANNSettings

    def build_networks(self) -> None:
        super().build_networks()
        units = self.settings.task_units
        self.encoder = Stack([Dense(units, "relu")], (self.feature_units,))
        self.adversary = Stack([GradientReversal(), Dense(100, "relu"), Dense(2)], (units,))

    def build_head(self) -> None:
        self.classifier = Stack([Dense(len(self.class_names))], (self.settings.task_units,))

    def loss_terms(self, source: Batch, target: Batch | None) -> Terms:
        source_code = self.encoder(self.batch_features(source, SOURCE))
        terms = {"task": lambda: losses.cross_entropy(source["labels"], self.classifier(source_code))}
        if target is not None:
            target_code = self.encoder(self.batch_features(target, TARGET))
            terms["domain_adversary"] = lambda: (
                losses.domain(SOURCE, self.adversary(source_code)) + losses.domain(TARGET, self.adversary(target_code))
            )
        return terms

    def codes(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        task = self.encoder(self.normalised(inputs, domain))
        return task, task[:, :0]

    def outputs(self, task_code: Tensor) -> Tensor:
        return ops.softmax(self.classifier(task_code))
