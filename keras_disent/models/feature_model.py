"""The base of methods that read a backbone's features, or any matrix of features that they are given."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pydantic
from pydantic import PositiveInt

from keras_disent.backbones import siglip
from keras_disent.backbones.backbone import OWN
from keras_disent.backbones.extraction import POOLED
from keras_disent.backbones.partial_tuning import SplitNetwork
from keras_disent.backbones.pretrained import DEFAULT
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import encode_labels
from keras_disent.data.pairing import Pair
from keras_disent.errors import UserError
from keras_disent.layers.augmentation import Augmentation
from keras_disent.layers.normalization import Normalisation
from keras_disent.layers.preprocessing import to_unit_range
from keras_disent.models.base import Columns, Disentangler
from keras_disent.models.domains import SOURCE
from keras_disent.models.feature_scaling import FeatureScaling
from keras_disent.models.settings import Settings
from keras_disent.runtime.keras_config import use_default_keras_config
from keras_disent.self_training.feature_group import FeatureGroup
from keras_disent.self_training.feature_scaler import select_validation_rows, weigh_groups
from keras_disent.self_training.pseudo_labeler import PseudoLabeler
from keras_disent.self_training.settings import GroupSelectionSettings, SelfTrainingSettings
from keras_disent.tensors import Batch, Tensor


class TrainingFeatures(NamedTuple):
    """The features of a `Pair`, by role. Labels are indices into the model's classes."""

    source: np.ndarray
    labels: np.ndarray
    sample_weight: np.ndarray
    target: np.ndarray | None
    labelled_target: np.ndarray
    target_labels: np.ndarray
    """Of `labelled_target`: the labels that the user gave."""
    is_surrogate_source: bool
    """Whether the source was itself drawn from the target, and labelled by a model or by the class names."""
    is_model_trained: bool
    remembered_classes: np.ndarray
    """The classes that the model has learned before, and that this source lacks."""


class FeatureSettings(Settings):
    """The settings that all methods on features have."""

    backbone: str | None = DEFAULT
    """A first `fit` on a matrix makes it None."""
    size: PositiveInt | None = None
    """The image size for a backbone of your own that accepts any. None is 224."""
    feature_units: PositiveInt | None = None
    """The width of the matrix, where there is no backbone. None takes it from the first `fit`."""
    normalise: bool = True
    """Center and scale the features. False passes them on as they are."""
    select_features: bool = False
    """Let cross-validation on the source choose the backbone's feature groups, or read a matrix as a table or as an
    embedding. False takes the pooled features or the matrix, centered and with each row at one norm."""
    group_selection: GroupSelectionSettings = GroupSelectionSettings()  # type: ignore[valid-type]
    """The keyword arguments of `weigh_groups`."""
    self_training: SelfTrainingSettings = SelfTrainingSettings()  # type: ignore[valid-type]
    """The arguments of `PseudoLabeler`."""
    augment: Augmentation = Augmentation()
    """Of source images, in fine-tuning a whole backbone."""
    trainable_blocks: PositiveInt | None = None
    """With `fine_tune` and `siglip2-base`, train only this many last blocks, from cached activations of the others."""

    architecture: ClassVar[tuple[str, ...]] = ("backbone", "size", "feature_units", "normalise", "select_features")
    retired: ClassVar[tuple[str, ...]] = ("centre_on_target",)
    defaults: ClassVar = {
        "compact": {"training": {"steps": 200, "batch_size": 128, "learning_rate": 6e-3, "weight_decay": 1.5}},
        "fine_tune": {
            "training": {"steps": 300, "batch_size": 8, "learning_rate": 2e-3, "warm_start": True},
            "model": {"augment": {"rotate": 10, "zoom": 0.25, "shift": 0.1, "gamma": 0.3}},
        },
    }

    @pydantic.model_validator(mode="after")
    def _validate_backbone_options(self) -> Self:
        if self.size and self.backbone != OWN:
            raise ValueError("size is for a Keras model given as the backbone; a named one has a fixed size")
        if self.backbone is not None and self.feature_units:
            raise ValueError("feature_units goes with backbone=None; a backbone has its own width")
        if self.augment != Augmentation() and not self.fine_tune:
            raise ValueError("images are augmented only with fine_tune: a frozen backbone sees each one once")
        if self.trainable_blocks and not (self.fine_tune and self.backbone == DEFAULT):
            raise ValueError(f"trainable_blocks needs fine_tune and the backbone {DEFAULT}")
        return self


class FeatureModel(Disentangler):
    """Takes raw images, which pass through its backbone, or a matrix of any features.

    A subclass reads a batch with `batch_features`, and the input of `codes` with `normalised`.
    """

    takes_features = True
    settings: FeatureSettings
    columns: tuple[str, ...] = ()
    """The features' names, if the model was first fitted on a DataFrame."""
    feature_groups: tuple[FeatureGroup, ...] = ()
    """The backbone's groups that the source selected, with their weights."""
    centering = 0.0
    """How far the last `fit` normalized the target by its own mean, from 0 to 1."""
    uses_closed_form_labels = False
    """Whether the last `fit` trained on pseudo-labels that are already the safest classifier's."""

    _split_network: SplitNetwork | None = None

    def build_networks(self) -> None:
        layer_type = FeatureScaling if self.settings.select_features else Normalisation
        self.normalisation: Any = layer_type(self.feature_units)
        if self.settings.trainable_blocks:
            self._get_split_network()  # freezes the other blocks before the optimizer lists the weights

    def _get_split_network(self) -> SplitNetwork:
        if self._split_network is None:
            if self.backbone.group_names != (POOLED,):
                raise UserError(
                    "trainable_blocks tunes the pooled features, but this model reads others. Leave it out."
                )
            self.backbone.attach_pretrained()
            network: Any = self.backbone.network
            network.trainable = True
            parts = siglip.split_network(network, self.settings.trainable_blocks or 0)
            self._split_network = SplitNetwork(*parts)
        return self._split_network

    def batch_features(self, batch: Batch, domain: int) -> Tensor:
        """A training batch's features, normalized."""
        return self.normalised(self.embed_batch(batch, domain), domain)

    def embed_batch(self, batch: Batch, domain: int) -> Tensor:
        """A training batch's features before normalization."""
        if not self.settings.fine_tune:
            return batch["inputs"]
        if self.settings.trainable_blocks:
            return self._get_split_network().embed_tokens(batch["inputs"])
        images = to_unit_range(batch["inputs"], 3)
        images = self.settings.augment(images, self.random) if domain == SOURCE else images
        return self.backbone.embed_unit_images(images)

    def compute_batch_outputs(self, batch: Batch, domain: int) -> Tensor:
        if not self.settings.trainable_blocks:
            return super().compute_batch_outputs(batch, domain)
        return self.outputs(self.codes(self._get_split_network().embed_tokens(batch["inputs"]), domain)[0])

    def normalised(self, features: Tensor, domain: int = SOURCE) -> Tensor:
        """`features` under the statistics of `domain`. They differ only where `assign_pseudo_labels` found a shift."""
        if not self.settings.normalise:
            return features
        return (
            self.normalisation(features, domain=domain)
            if self.settings.select_features
            else self.normalisation(features)
        )

    @use_default_keras_config()
    def prepare(self, data: Pair) -> Columns:
        if not self.built and self.backbone.network is None and data.source.holds_own_features:
            self.settings = self.settings.but(backbone=None, feature_units=data.source.take([0]).matrix().shape[1])
            self.backbone.choice, self.columns = None, data.source.columns
        elif (
            not self.built
            and self.settings.select_features
            and not (self.settings.fine_tune or data.source.holds_features)
        ):
            self._select_groups(data)
        has_statistics = self.built and bool(self.normalisation.centre.numpy().any())
        learned_classes = self.class_names if has_statistics else []
        columns = super().prepare(data)
        features = self._collect_features(data, columns, learned_classes)
        labeler = self.assign_pseudo_labels(features, columns)
        self._set_statistics(features, labeler)
        if len(features.labelled_target) and self.settings.select_features and not self.settings.fine_tune:
            # These rows are batched with the source's, so the target's shift is subtracted here.
            inputs = columns["source"]["inputs"] = columns["source"]["inputs"].copy()
            inputs[-len(features.labelled_target) :] -= self.normalisation.target_shift.numpy()
        return columns

    def assign_pseudo_labels(self, features: TrainingFeatures, columns: Columns) -> PseudoLabeler | None:
        """Add any pseudo-labels to `columns["target"]`, and return the estimator that gave them."""
        return None

    def create_pseudo_labeler(self) -> PseudoLabeler:
        return PseudoLabeler(**dict(self.settings.self_training))

    def describe_features(self) -> dict[str, Any]:
        """The selected groups' `feature_weights`, and whose statistics the target's `normalization` uses."""
        normalization = "source" if self.centering == 0 else "target" if self.centering == 1 else "blended"
        return {
            "feature_weights": {group.name: round(group.weight, 3) for group in self.feature_groups} or None,
            "normalization": normalization if self.adapts and self.settings.select_features else None,
        }

    def _select_groups(self, data: Pair) -> None:
        labels = np.asarray(data.labels if data.class_names else encode_labels(data.labels)[0])
        source_count = len(labels) - data.labelled_target_count
        rows = np.arange(source_count) if data.weights is None else np.flatnonzero(data.weights[:source_count])
        rows = rows[select_validation_rows(labels[rows])]
        groups = self.backbone.list_groups()

        def extract_rows(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self._extract(data.source.take(indices), [group.name for group in groups]), labels[indices]

        labelled_target = extract_rows(np.arange(source_count, len(labels))) if data.labelled_target_count else None
        self._set_groups(
            weigh_groups(groups, extract_rows(rows), labelled_target, **dict(self.settings.group_selection))
        )

    def _set_groups(self, groups: Iterable[FeatureGroup]) -> None:
        self.feature_groups = tuple(groups)
        self.backbone.group_names = tuple(group.name for group in self.feature_groups)

    def _collect_features(self, data: Pair, columns: Columns, learned_classes: list[str]) -> TrainingFeatures:
        features = {
            domain: self.features(getattr(data, domain)) if self.settings.fine_tune else arrays["inputs"]
            for domain, arrays in columns.items()
        }
        labels = columns["source"]["labels"]
        weights = np.ones(len(labels)) if data.weights is None else data.weights
        is_labelled_target = np.arange(len(labels)) >= len(labels) - data.labelled_target_count
        is_source = (weights > 0) & ~is_labelled_target  # a held-out example decides nothing
        absent_classes = np.delete(np.arange(len(self.class_names)), labels)
        return TrainingFeatures(
            source=features["source"] if is_source.all() else features["source"][is_source],
            labels=labels[is_source],
            sample_weight=weights[is_source],
            target=features.get("target"),
            labelled_target=features["source"][is_labelled_target],
            target_labels=labels[is_labelled_target],
            is_surrogate_source=data.is_surrogate_source or bool(data.source.extracted_by),
            is_model_trained=bool(learned_classes),
            remembered_classes=np.array([c for c in absent_classes if self.class_names[c] in learned_classes], int),
        )

    def _set_statistics(self, features: TrainingFeatures, labeler: PseudoLabeler | None) -> None:
        """Fit the normalization. A trained model keeps the scale that its weights depend on."""
        layer, has_statistics = self.normalisation, features.is_model_trained
        if has_statistics and features.is_surrogate_source:
            if self.settings.select_features:  # the surrogate is of the target's kind, and must be read alike
                layer.centre.assign(layer.centre.numpy() + layer.target_shift.numpy())
                layer.target_shift.assign(np.zeros(self.feature_units, "float32"))
            return
        # The center of only some classes would move every example from where the kept head expects it.
        if not len(features.remembered_classes):
            layer.centre.assign(features.source.mean(0, dtype="float64").astype("float32"))
        if not self.settings.select_features:
            return
        if labeler is None and not has_statistics:
            labeler = self.create_pseudo_labeler().fit(
                features.source, features.labels, feature_groups=self.list_scaled_groups()
            )
        self.centering = labeler.centering_ if labeler else 0.0
        layer.target_shift.assign(labeler.scaler_.target_shift if labeler else np.zeros(self.feature_units, "float32"))
        if labeler and not has_statistics:
            layer.set_scale(labeler.scaler_)

    def list_scaled_groups(self) -> tuple[FeatureGroup, ...]:
        """The groups of the model's features. Empty for a matrix, which may be a table."""
        if self.settings.backbone is None:
            return ()
        return self.feature_groups or (self.backbone.list_groups()[0],)

    def training_columns(self, examples: ImageSet, domain: int) -> dict[str, np.ndarray]:
        if self.settings.trainable_blocks:
            return {"inputs": self._get_split_network().extract_tokens(examples)}
        return {"inputs": examples.pixels(self.input_size) if self.settings.fine_tune else self.features(examples)}

    @use_default_keras_config()
    def features(self, images: Any) -> np.ndarray:
        """`(n, feature_units)` for anything that `predict` takes. A frozen backbone's are cached.

        They are the backbone's pooled output, or after a `fit` on images, the feature groups that it selected.
        """
        examples = self.to_image_set(images)
        if not examples.holds_features:
            return self._extract(examples)
        if (matrix := examples.matrix(self.columns)).shape[1] != self.feature_units:
            width = matrix.shape[1]
            raise UserError(f"{examples.name}: this model takes {self.feature_units} features a row, not {width}.")
        return matrix

    def _extract(self, images: ImageSet, group_names: list[str] | None = None) -> np.ndarray:
        if self.settings.trainable_blocks:
            return self._get_split_network().extract_features(images)
        compiled = self.get_compiled_function(self._run_backbone, SOURCE)
        return self.backbone.extract_features(images, compiled, not self.settings.fine_tune, group_names)

    def _run_backbone(self, domain: int, pixels: Tensor) -> Tensor:
        return self.backbone.run_network(pixels)

    @property
    def input_size(self) -> int:  # type: ignore[override]
        return self.backbone.size

    @property
    def feature_units(self) -> int:
        if self.settings.backbone is None and not self.settings.feature_units:
            raise UserError("With no backbone, fit the model on a float matrix of features, or pass feature_units.")
        return self.settings.feature_units or self.backbone.width

    def traits_and_task(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        embeddings = self.normalised(inputs, domain) if self.settings.select_features else inputs
        return embeddings, self.codes(inputs, domain)[0]

    def input_batches(self, examples: ImageSet, batch_size: int) -> Iterable[np.ndarray]:
        features = self.features(examples)
        return (features[start : start + batch_size] for start in range(0, len(features), batch_size))

    def network_inputs(self, raw: Tensor) -> Tensor:
        is_matrix = len(raw.shape) == 2 and raw.shape[1] == self.feature_units
        return raw if is_matrix else self.backbone.embed_raw_images(raw)

    def get_config(self) -> dict[str, Any]:
        fitted = {
            "columns": list(self.columns),
            "feature_groups": [group._asdict() for group in self.feature_groups],
            "centering": self.centering,
        }
        return super().get_config() | {key: value for key, value in fitted.items() if value}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        columns, groups, centering = (config.pop(key, None) for key in ("columns", "feature_groups", "centering"))
        model = super().from_config(config)
        model.columns, model.centering = tuple(columns or ()), centering or 0.0
        if groups:
            model._set_groups(FeatureGroup(**group) for group in groups)
        return model
