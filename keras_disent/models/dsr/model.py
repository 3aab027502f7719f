"""DSR: Disentangled Semantic Representation (Cai et al.), on a backbone's features or on any feature matrix."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from keras_disent import losses
from keras_disent.backbones import zero_shot
from keras_disent.backbones.extraction import POOLED
from keras_disent.layers.reversal import reverse_gradient
from keras_disent.layers.sampling import Gaussian
from keras_disent.models.base import Columns
from keras_disent.models.domains import SOURCE, TARGET
from keras_disent.models.dsr.networks import VariationalEncoder, build_classifier, build_decoder
from keras_disent.models.dsr.pseudo_labels import compute_pseudo_labels
from keras_disent.models.dsr.settings import DSRSettings
from keras_disent.models.feature_model import FeatureModel, TrainingFeatures
from keras_disent.self_training.pseudo_labeler import PseudoLabeler
from keras_disent.tensors import Batch, Tensor, Terms

log = logging.getLogger(__name__)


class Latents(NamedTuple):
    """A batch of one domain, encoded."""

    domain: int
    features: Tensor
    """G(x)"""
    task_posterior: Gaussian
    style_posterior: Gaussian
    task: Tensor
    """A sample of z_y."""
    style: Tensor
    """A sample of z_d."""
    logits: Tensor
    """C_y(z_y), before the softmax."""
    labels: Tensor
    """One-hot rows; for a target without pseudo-labels, the model's own probabilities."""


@keras.saving.register_keras_serializable("keras_disent")
class DSR(FeatureModel):
    """Splits features into a semantic code z_y (the task code) and a domain code z_d (the style code).

    The arguments are those of `Disentangler`, and the settings those of `DSRSettings`.
    """

    method = "dsr"
    citation = "Cai et al., *Learning Disentangled Semantic Representation for Domain Adaptation*"
    settings_type = DSRSettings
    head_attributes = ("classifier", "class_adversary")
    settings: DSRSettings
    pseudo_label_weight = 1.0
    """Of the target's terms. A small target's rows are each drawn often, and must not outweigh the source's labels."""

    def build_networks(self) -> None:
        super().build_networks()
        settings, width = self.settings, self.feature_units
        task_units, style_units = settings.task_units, settings.style_units
        self.task_encoder = VariationalEncoder(width, task_units, settings.task_hidden, name="task_encoder")
        self.style_encoder = VariationalEncoder(width, style_units, name="style_encoder")
        self.decoder = build_decoder(task_units + style_units, width)
        self.domain_adversary = build_classifier("domain_adversary", settings.domain_adversary, task_units, 2)
        self.domain_classifier = build_classifier("domain_classifier", settings.domain_classifier, style_units, 2)

    def build_head(self) -> None:
        settings, class_count = self.settings, len(self.class_names)
        self.classifier = build_classifier(
            "classifier", settings.classifier, settings.task_units, class_count, settings.cosine_scale
        )
        self.class_adversary = build_classifier(
            "class_adversary", settings.class_adversary, settings.style_units, class_count
        )

    # The objective

    def loss_terms(self, source: Batch, target: Batch | None) -> Terms:
        s = self.encode_batch(source, SOURCE)
        t = None if target is None else self.encode_batch(target, TARGET)
        domains = [s] if t is None else [s, t]

        def average_domains(term: Callable[[Latents], Tensor]) -> Callable[[], Tensor]:
            return lambda: sum(map(term, domains)) / len(domains)

        terms = {
            "reconstruction": average_domains(self.reconstruction),  # Eq. 2
            "divergence": average_domains(self.divergence),  # Eq. 2
            "task": lambda: self.task(s),  # Eq. 3, L_y
            "class_adversary": average_domains(self.class_from_style),  # Eq. 4, L_E through gradient reversal
            "dependence": average_domains(self.dependence),
        }
        if t is not None:
            terms["domain_adversary"] = average_domains(self.domain_from_task)  # Eq. 3, L_d through gradient reversal
            terms["domain"] = average_domains(self.domain_from_style)  # Eq. 4, L_d
        has_prototypes = self.settings.task_hidden and not self.settings.classifier.hidden
        if has_prototypes:
            terms["gathering"] = lambda: self.gathering(s)
        if t is not None and "guesses" in (target or ()):
            terms["guesses"] = lambda: self.pseudo_label_weight * self.task(t)
            if has_prototypes:
                terms["gathering"] = lambda: self.gathering(s) + self.pseudo_label_weight * self.gathering(t)
        return terms

    def get_term_weight(self, term: str) -> Tensor:
        """Eq. 5."""
        return self.settings.get_coefficient(term) * super().get_term_weight(term)

    def encode_batch(self, batch: Batch, domain: int) -> Latents:
        raw_features = self.embed_batch(batch, domain)
        # Only H_y reads a target with its shift removed. The shift is what z_d should hold.
        features, aligned_features = self.normalised(raw_features), self.normalised(raw_features, domain)
        posteriors = self.task_encoder(self._add_noise(aligned_features)), self.style_encoder(features)
        task, style = (posterior.sample(self.random) for posterior in posteriors)
        logits = self.classifier(task, training=True)
        indices = batch.get("labels" if domain == SOURCE else "guesses")
        labels = ops.softmax(logits) if indices is None else ops.one_hot(indices, logits.shape[-1])
        return Latents(domain, features, *posteriors, task, style, logits, ops.stop_gradient(labels))

    def _add_noise(self, features: Tensor) -> Tensor:
        if not self.settings.noise:
            return features
        noise = keras.random.normal(ops.shape(features), 0, self.settings.noise, seed=self.random)
        # An embedding spreads a class over many columns. In a table, one column may decide it.
        return features + (noise * self.normalisation.row_normalization if self.settings.select_features else noise)

    # Both parts of the ELBO are divided by the number of features, so that one weight suits every backbone.

    def reconstruction(self, x: Latents) -> Tensor:
        decoded = self.decoder(ops.concatenate([x.task, x.style], -1))
        # Without stop_gradient, a fine-tuned backbone could lower this loss by making all its features alike.
        return losses.gaussian_reconstruction(ops.stop_gradient(x.features), decoded) / self.feature_units

    def divergence(self, x: Latents) -> Tensor:
        total = losses.gaussian_divergence(*x.task_posterior) + losses.gaussian_divergence(*x.style_posterior)
        return total / self.feature_units

    def task(self, x: Latents) -> Tensor:
        smoothing = self.settings.label_smoothing
        return ops.mean(keras.losses.categorical_crossentropy(x.labels, x.logits, True, smoothing))

    def domain_from_task(self, x: Latents) -> Tensor:
        return losses.domain(x.domain, self.domain_adversary(reverse_gradient(x.task), training=True))

    def domain_from_style(self, x: Latents) -> Tensor:
        return losses.domain(x.domain, self.domain_classifier(x.style, training=True))

    def class_from_style(self, x: Latents) -> Tensor:
        return losses.entropy(self.class_adversary(reverse_gradient(x.style), training=True))

    def gathering(self, x: Latents) -> Tensor:
        """The prototype loss. A prototype is a vertex of the cube, where tanh saturates and keeps only the class."""
        prototypes = ops.sign(ops.matmul(x.labels, ops.transpose(self.classifier.weights[-1])))
        return ops.mean(ops.square(x.task_posterior.mean - ops.stop_gradient(prototypes)))

    def dependence(self, x: Latents) -> Tensor:
        # On the means, at unit variance: neither sampling noise nor a small scale may hide the class.
        mean, variance = ops.moments(x.style_posterior.mean, [0])
        return losses.hsic((x.style_posterior.mean - mean) * ops.rsqrt(variance + 1e-8), x.labels)

    # Pseudo-labels

    def create_pseudo_labeler(self) -> PseudoLabeler:
        return super().create_pseudo_labeler().set_params(min_neighbor_agreement=self.settings.least_purity)

    def assign_pseudo_labels(self, features: TrainingFeatures, columns: Columns) -> PseudoLabeler | None:
        self.skip_reason, self.uses_closed_form_labels, self.train_function = None, False, None
        if features.target is None or not self.settings.weights.get("guesses"):
            return None
        model_probabilities = None
        if features.is_model_trained and (features.is_surrogate_source or len(features.remembered_classes)):
            model_probabilities = self.traits(np.vstack([features.target, features.labelled_target]))[2]
        if len(np.unique(features.labels)) < 2:  # a model that is fine-tuned on one class keeps its own predictions
            if model_probabilities is not None:
                columns["target"]["guesses"] = model_probabilities[: len(features.target)].argmax(1).astype("int32")
            return None
        labeler = self.create_pseudo_labeler()
        columns["target"]["guesses"], self.held_out_predictions = compute_pseudo_labels(
            labeler,
            features,
            class_count=len(self.class_names),
            groups=self.list_scaled_groups(),
            compute_zero_shot_logits=self._create_zero_shot_classifier(),
            model_probabilities=model_probabilities,
            active_learning=self.settings.active_learning,
        )
        if labeler.used_names_.any():
            log.info(
                "Zero-shot prior: the names of %d of %d classes.", labeler.used_names_.sum(), len(labeler.classes_)
            )
        has_target_labels = len(features.target_labels) > 0
        self.skip_reason = None if has_target_labels else labeler.skip_reason_
        self.uses_closed_form_labels = not self.settings.fine_tune
        self.pseudo_label_weight = 1.0 if has_target_labels else min(1.0, len(features.target) / len(features.source))
        return labeler

    def _create_zero_shot_classifier(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """From features to zero-shot logits. None unless the names are used, and the features start with the pooled."""
        if not self.settings.names or POOLED not in self.backbone.group_names:
            return None
        embeddings = self.backbone.embed_class_names(self.class_names)
        if embeddings is None:
            return None
        return lambda features: zero_shot.compute_logits(features[:, : embeddings.shape[1]], embeddings)

    # Inference

    def encoder(self, features: Tensor) -> Tensor:
        """The mean of z_y for normalized `features`. An extension calls it as it does DANN's layer of that name."""
        return self.task_encoder.mean(features)

    def codes(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        return self.encoder(self.normalised(inputs, domain)), self.style_encoder.mean(self.normalised(inputs))

    def outputs(self, task_code: Tensor) -> Tensor:
        """Eq. 7."""
        return ops.softmax(self.classifier(task_code, training=False))
