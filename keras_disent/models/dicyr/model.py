"""DiCyR: Disentanglement by Cyclic Reconstruction (Bertoin and Rachelson), on one domain or two."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from keras_disent import losses
from keras_disent.data.image_set import ImageSet
from keras_disent.data.pairing import Pair
from keras_disent.data.sampling import sample
from keras_disent.errors import UserError
from keras_disent.layers.preprocessing import Resize, to_unit_range
from keras_disent.layers.reversal import reverse_gradient
from keras_disent.layers.stack import Stack
from keras_disent.losses import anchoring
from keras_disent.models.base import Columns, Disentangler
from keras_disent.models.dicyr.decoders import make_decoder
from keras_disent.models.dicyr.networks import DOMAIN_NAMES, Encoder, EncoderOutput, make_predictor
from keras_disent.models.dicyr.settings import MIN_ALIGNMENT_IMAGES, DiCyRSettings
from keras_disent.models.dicyr.style_alignment import StyleAlignment
from keras_disent.models.domains import SOURCE, TARGET
from keras_disent.models.inference import BATCH_SIZE
from keras_disent.self_training.label_propagation import smooth_probabilities
from keras_disent.tensors import Batch, Tensor, Terms


class EncodedBatch(NamedTuple):
    """A batch of one domain's images with its codes."""

    domain: int
    images: Tensor
    task: Tensor
    """τ"""
    style: Tensor
    """σ"""
    features: Tensor
    """The output of the encoder's shared trunk."""
    logits: Tensor
    """c(τ), before the softmax."""
    labels: Tensor = None
    """One-hot rows or regression values for the source, and pseudo-label probabilities for the target."""
    threshold: Tensor = 0.0
    """A scalar or `(n,)`: the probability above which a label counts."""


@keras.saving.register_keras_serializable("keras_disent")
class DiCyR(Disentangler):
    """Encodes an image as a task code and a style code, and decodes an image from any pair of codes.

    Fitted on a source and a target it adapts (Section 4.2); on one domain it only disentangles (Section 4.1).
    The arguments are those of `Disentangler`, and the settings those of `DiCyRSettings`.
    """

    method = "dicyr"
    citation = "Bertoin and Rachelson, *Disentanglement by Cyclic Reconstruction*"
    style_per_domain = True
    settings_type = DiCyRSettings
    head_attributes = ("classifier",)
    settings: DiCyRSettings
    style_alignments: tuple[StyleAlignment | None, ...] = (None, None)
    """For each domain, the map that `settings.align_style` has fitted."""

    def build_networks(self) -> None:
        settings = self.settings
        self.resize = Resize(settings.size)
        self.encoder = Encoder(settings, self.backbone)
        self.decoders = [make_decoder(settings, f"{domain}_decoder") for domain in DOMAIN_NAMES]
        self.task_predictor = make_predictor(settings, settings.style_units, settings.task_units, "task_predictor")
        self.style_predictor = make_predictor(settings, settings.task_units, settings.style_units, "style_predictor")

    def build_head(self) -> None:
        output_layer = keras.layers.Dense(len(self.class_names))
        self.classifier = Stack([output_layer], (self.settings.class_units,), name="classifier")

    def list_mixed_precision_layers(self) -> list[keras.Layer]:
        parts = [part for network in (self.encoder.trunk, *self.decoders) for part in network.parts]
        return [*super().list_mixed_precision_layers(), *(part for part in parts if hasattr(part, "kernel"))]

    # The objective

    def loss_terms(self, source: Batch, target: Batch | None) -> Terms:
        settings = self.settings
        s, t = self.encode_domains(source, target)

        def sum_over_domains(term: Callable[[EncodedBatch], Tensor]) -> Callable[[], Tensor]:
            return lambda: term(s) if t is None else term(s) + term(t)

        task_loss = losses.distance if settings.regression else losses.cross_entropy
        terms = {
            "task": lambda: task_loss(source["labels"], s.logits),  # C1
            "reconstruction": sum_over_domains(self.reconstruction),  # C2
            "independence": sum_over_domains(self.independence),  # C3, through gradient reversal
            "cycle": sum_over_domains(self.cycle),  # C4
            "dependence": sum_over_domains(self.dependence),
        }
        if not settings.regression:
            terms["compactness"] = sum_over_domains(self.compactness)
        if t is None:
            return terms
        terms["cross_domain"] = lambda: self.cross_domain(s, t) + self.cross_domain(t, s)  # C1 on translated images
        if not settings.regression:
            terms["information"] = lambda: losses.information_maximisation(t.logits, settings.balance)
            terms["pseudo_label"] = lambda: self.pseudo_label(t)
        return terms

    def reconstruction(self, batch: EncodedBatch) -> Tensor:
        """C2: the two codes reconstruct the image."""
        rows = slice(self.settings.reconstructed)
        images, logits = batch.images[rows], self.decode_batch(batch.task[rows], batch.style[rows], batch.domain)
        loss = losses.reconstruction(images, logits)
        if self.settings.structure:
            loss = loss + self.settings.structure * losses.structure(images, logits)
        return loss

    def independence(self, batch: EncodedBatch) -> Tensor:
        """C3: the error of predicting each code from the other, which the encoder maximizes."""
        task, style = batch.task, self._get_contrasted_style(batch)
        if self.settings.independence_form == "directions":
            task, style = losses.direction(task), losses.direction(style)
        task_error = self._compute_prediction_error(task, self.task_predictor(style))
        return task_error + self._compute_prediction_error(style, self.style_predictor(task))

    def cycle(self, batch: EncodedBatch) -> Tensor:
        """C4: an image decoded with another image's style code keeps its task code and takes that style."""
        settings, rows = self.settings, slice(self.settings.cycled)
        task = batch.task[rows]
        partner_style = ops.roll(batch.style[rows], 1, axis=0)
        generated = ops.sigmoid(self.decode_batch(task, partner_style, batch.domain))
        reencoded = self.reencode_images(generated, batch.domain)
        if settings.cycle_form == "cross-entropy" and not settings.regression:
            labels = batch.labels[rows]
            task_loss = losses.cross_entropy(ops.argmax(labels, -1), reencoded.logits, ops.max(labels, -1))
        elif settings.cycle_form == "codes":
            task_loss = self.compute_distance(reencoded.task, task)
        else:
            task_loss = self.compute_distance(self.outputs(reencoded.task), self.outputs(task))
        negative = self._get_contrasted_style(batch)[rows]
        style_loss = losses.triplet(reencoded.style, partner_style, negative, settings.margin)
        return settings.cycle_task_weight * task_loss + style_loss

    def cross_domain(self, content: EncodedBatch, style: EncodedBatch) -> Tensor:
        """An image of `content`, translated to the domain of `style`, keeps its task code or label.

        The paper prints this loss with its indices crossed; here each image is compared with its own content.
        """
        settings, rows = self.settings, slice(self.settings.cycled)
        translated = ops.sigmoid(self.decode_batch(content.task[rows], style.style[rows], style.domain))
        # Detached, since the paper's update rules give the decoders no gradient from this loss.
        reencoded = self.reencode_images(ops.stop_gradient(translated), style.domain)
        labels = content.labels[rows]
        if settings.cross_domain_form == "codes":
            return self.compute_distance(content.task[rows], reencoded.task)
        if settings.cross_domain_form == "outputs" or settings.regression:
            expected = labels if content.domain == SOURCE else self.apply_activation(content.logits[rows])
            return self.compute_distance(expected, self.apply_activation(reencoded.logits))
        if settings.anchored and content.domain == SOURCE:
            # For a class that the target lacks, its decoder generates another class, so that image gets no weight.
            class_weights = ops.minimum(len(self.class_names) * ops.mean(style.labels, 0), 1)
            return losses.cross_entropy(ops.argmax(labels, -1), reencoded.logits, ops.sum(labels * class_weights, -1))
        threshold = content.threshold[rows] if ops.is_tensor(content.threshold) else content.threshold
        return losses.pseudo_label(labels, reencoded.logits, threshold)

    def pseudo_label(self, target: EncodedBatch) -> Tensor:
        """An addition: a strongly augmented target image is classified as the pseudo-label of the original."""
        logits = target.logits
        if not self.settings.anchored:  # an anchored batch is already augmented
            augmented = self.settings.strong_augment(target.images, self.random)
            logits = self.encode_batch(augmented, TARGET, update=False).logits
        return losses.pseudo_label(target.labels, logits, target.threshold)

    def dependence(self, batch: EncodedBatch) -> Tensor:
        """An addition: the style code is independent of the label or pseudo-label."""
        settings = self.settings
        if settings.dependence_form == "hsic":
            return losses.hsic(batch.style, batch.labels)
        return losses.unbiased_dependence(
            batch.style, batch.labels, settings.narrow_kernel_weight, settings.decorrelation_weight
        )

    def compactness(self, batch: EncodedBatch) -> Tensor:
        """An addition: task codes lie near the centroid of their class."""
        return losses.within_class_spread(batch.task[:, : self.settings.class_units], batch.labels)

    def compute_distance(self, a: Tensor, b: Tensor) -> Tensor:
        """Compare two batches of codes as `settings.distance` specifies."""
        return losses.distance(a, b) if self.settings.distance == "norm" else losses.mean_square(a, b)

    def _compute_prediction_error(self, code: Tensor, prediction: Tensor) -> Tensor:
        # The encoder could maximize the error by scaling `code` up, so `code` is either detached or bounded.
        form = self.settings.independence_form
        if form in ("codes", "directions"):
            return self.compute_distance(ops.stop_gradient(code), prediction)
        if form == "reversed-cosines":
            code = reverse_gradient(code)
        return self.compute_distance(ops.cos(code), ops.cos(prediction))

    def _get_contrasted_style(self, batch: EncodedBatch) -> Tensor:
        """The style code in C3 and in the triplet's negative."""
        if not self.settings.crossed_style_heads:
            return batch.style
        return self.encoder.style_heads[TARGET if batch.domain == SOURCE else SOURCE](batch.features)

    # Forward passes in training mode

    def encode_domains(self, source: Batch, target: Batch | None) -> tuple[EncodedBatch, EncodedBatch | None]:
        """Augment and encode a step's batches, and attach the source's labels and the target's pseudo-labels."""
        settings = self.settings
        source_images = settings.augment(self.scale_pixels(source["inputs"]), self.random)
        labels = source["labels"] if settings.regression else ops.one_hot(source["labels"], len(self.class_names))
        if target is None:
            s, t = self.encode_batch(source_images, SOURCE), None
        elif settings.anchored:
            s, t = self._encode_jointly(source_images, target)
        else:
            s, t = self._encode_separately(source_images, target)
        return s._replace(labels=labels), t

    def encode_batch(self, images: Tensor, domain: int, update: bool = True) -> EncodedBatch:
        """Encode with batch statistics. Pass `update=False` for images that must not change the moving statistics."""
        (output,) = self.encoder.encode_batches([images], [domain], training=True, update=update)
        return self._classify_batch(domain, images, output)

    def reencode_images(self, generated: Tensor, domain: int) -> EncodedBatch:
        """Encode decoder outputs, without changing the moving statistics."""
        # The statistics of a few images would normalize them as if they covered all classes.
        uses_moving_statistics = self.settings.anchored or self.settings.network == "layered"
        (output,) = self.encoder.encode_batches([generated], [domain], not uses_moving_statistics, update=False)
        return self._classify_batch(domain, generated, output)

    def decode_batch(self, task: Tensor, style: Tensor, domain: int) -> Tensor:
        """Π̄(τ, σ) with training noise, as logits."""
        settings = self.settings
        shape_code = task[:, settings.class_units :]
        if settings.shield_task_code:
            task = ops.stop_gradient(task)
        if settings.shape_units:  # never detached: reconstruction is the only loss that trains these units
            shape_code = self._add_noise(shape_code, settings.shape_deviation * settings.style_noise)
            task = ops.concatenate([task[:, : settings.class_units], shape_code], -1)
        style = self._add_noise(style, settings.style_noise)
        return self.decoders[domain](ops.concatenate([task, style], -1))

    def compute_pseudo_labels(self, predictions: Tensor, class_coverage: Tensor = 1.0) -> Tensor:
        """Detach `predictions`, and divide them by their batch mean to the power `balance * class_coverage`."""
        pseudo_labels, settings = ops.stop_gradient(predictions), self.settings
        if not settings.balance or settings.regression:
            return pseudo_labels
        aligned = pseudo_labels / ops.power(ops.mean(pseudo_labels, 0) + 1e-3, class_coverage * settings.balance)
        return aligned / ops.sum(aligned, -1, keepdims=True)

    def _encode_separately(self, source_images: Tensor, target: Batch) -> tuple[EncodedBatch, EncodedBatch]:
        """Normalize each domain with its own batch statistics, which assumes similar class proportions."""
        s = self.encode_batch(source_images, SOURCE)
        t = self.encode_batch(self.scale_pixels(target["inputs"]), TARGET)
        pseudo_labels = self.compute_pseudo_labels(self.apply_activation(t.logits))
        return s, t._replace(labels=pseudo_labels, threshold=self.settings.confidence)

    def _encode_jointly(self, source_images: Tensor, target: Batch) -> tuple[EncodedBatch, EncodedBatch]:
        """Normalize both domains as one batch. A target's own statistics would spread it over classes that it lacks.

        The target's batch is `settings.reconstructed` original images, for C2, then every image strongly augmented.
        """
        settings, originals = self.settings, self.scale_pixels(target["inputs"])
        predictions = self.outputs(self.encoder(originals, training=False)[0])
        pseudo_labels = anchoring.combine_with_prior(
            self.compute_pseudo_labels(predictions, target["class_coverage"][0]),
            target["prior_probabilities"],
            settings.anchoring.probability_floor,
        )
        one_hot_labels = ops.one_hot(ops.argmax(pseudo_labels, -1), len(self.class_names))
        threshold = ops.sum(target["class_thresholds"] * one_hot_labels, -1)

        rows = slice(settings.reconstructed)
        target_images = ops.concatenate([originals[rows], settings.strong_augment(originals, self.random)])
        source_output, target_output = self.encoder.encode_batches(
            [source_images, target_images], [SOURCE, TARGET], training=True
        )
        t = self._classify_batch(TARGET, target_images, target_output)._replace(
            labels=ops.concatenate([pseudo_labels[rows], pseudo_labels]),
            threshold=ops.concatenate([threshold[rows], threshold]),
        )
        return self._classify_batch(SOURCE, source_images, source_output), t

    def _classify_batch(self, domain: int, images: Tensor, output: EncoderOutput) -> EncodedBatch:
        classifier_inputs = output.task
        if self.settings.dropout:
            classifier_inputs = keras.random.dropout(classifier_inputs, self.settings.dropout, seed=self.random)
        return EncodedBatch(domain, images, *output, self.compute_logits(classifier_inputs))

    def _add_noise(self, code: Tensor, deviation: float) -> Tensor:
        return code + keras.random.normal(ops.shape(code), stddev=deviation, seed=self.random) if deviation else code

    # Data and inference

    @property
    def input_size(self) -> int:  # type: ignore[override]
        return self.settings.size

    def scale_pixels(self, pixels: Tensor) -> Tensor:
        return to_unit_range(pixels, self.settings.channels)

    def prepare(self, data: Pair) -> Columns:
        trained_classes = self.class_names if self.steps_taken.numpy() else None
        columns = super().prepare(data)
        if self.settings.anchored and data.target is not None and "target" in columns:
            columns["target"] |= self._compute_prior_columns(data.target, trained_classes == self.class_names)
        return columns

    def _compute_prior_columns(self, target: ImageSet, has_trained_head: bool) -> dict[str, np.ndarray]:
        """The columns that an `anchored` step reads. The prior of an untrained head is uniform."""
        options, class_count = self.settings.anchoring, len(self.class_names)
        prior = np.full((len(target), class_count), 1 / class_count, "float32")
        thresholds = np.full(class_count, self.settings.confidence, "float32")
        if has_trained_head:
            task = self.encode(target)[0]
            prior = smooth_probabilities(
                ops.convert_to_numpy(self.outputs(task)),
                task,
                options.neighbor_count,
                options.propagation_alpha,
                options.propagation_iterations,
            )
            thresholds = np.minimum(thresholds, anchoring.compute_class_thresholds(prior, options.probability_floor))
        return {
            "prior_probabilities": prior,
            "class_thresholds": np.broadcast_to(thresholds, prior.shape),
            "class_coverage": np.full(len(target), anchoring.compute_class_coverage(prior), "float32"),
        }

    def training_columns(self, examples: ImageSet, domain: int) -> dict[str, np.ndarray]:
        return {"inputs": examples.pixels(self.input_size)}

    def input_batches(self, examples: ImageSet, batch_size: int) -> Iterable[np.ndarray]:
        return examples.batches(self.input_size, batch_size)

    def network_inputs(self, raw: Tensor) -> Tensor:
        return self.resize(raw)

    def codes(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        task, style = self.encoder(self.scale_pixels(inputs), domain=domain, training=False)
        alignment = self.style_alignments[domain]
        return task, alignment.transform(style) if alignment else style

    def traits_and_task(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        (output,) = self.encoder.encode_batches([self.scale_pixels(inputs)], [domain], training=False)
        return output.features, output.task

    def compute_channel_means(self, inputs: Tensor, embeddings: Tensor) -> Tensor:
        if self.settings.augment.invert or self.settings.augment.recolour:  # training covered every brightness
            return super().compute_channel_means(inputs, embeddings)
        return ops.mean(self.scale_pixels(inputs), (1, 2))

    def copy(self, settings: Any = None, seed: int | None = None) -> Self:
        copy = super().copy(settings, seed)
        if self.adapts and copy.settings.anchored and not self.settings.anchored:
            copy.encoder.copy_target_statistics()
        return copy

    def compute_logits(self, task: Tensor) -> Tensor:
        return self.classifier(task[:, : self.settings.class_units] if self.settings.shape_units else task)

    def outputs(self, task_code: Tensor) -> Tensor:
        return self.apply_activation(self.compute_logits(task_code))

    def apply_activation(self, logits: Tensor) -> Tensor:
        return logits if self.settings.regression else ops.softmax(logits)

    def why_no_swaps(self) -> str:
        if self.settings.weights.get("reconstruction"):
            return ""
        return "This model's image decoder was never trained (it had no reconstruction loss), so it cannot swap styles."

    def decode(self, task: np.ndarray, style: np.ndarray, domain: str | None = None) -> np.ndarray:
        """Decode codes like those of `encode` to uint8 images, `(n, size, size, channels)`."""
        if cause := self.why_no_swaps():
            raise UserError(cause)
        self.build()
        domain_index = self.get_domain_index(domain)
        if alignment := self.style_alignments[domain_index]:
            style = alignment.invert(style)
        decode_to_pixels = self.get_compiled_function(self._decode_to_pixels, domain_index)
        codes = np.concatenate([task, style], -1, dtype="float32")
        batches = (codes[start : start + BATCH_SIZE] for start in range(0, len(codes), BATCH_SIZE))
        return np.concatenate([decode_to_pixels(batch) for batch in batches])

    def _decode_to_pixels(self, domain: int, codes: Tensor) -> Tensor:
        return ops.cast(ops.round(255 * ops.sigmoid(self.decoders[domain](codes))), "uint8")

    # Style alignment

    def calibrate(self, data: Pair, baseline: Disentangler | None = None, **options: Any) -> dict[str, Any] | None:
        if self.settings.align_style:
            self.fit_style_alignments(data)
        return super().calibrate(data, baseline, **options)

    def fit_style_alignments(self, data: Pair) -> None:
        """Fit a `StyleAlignment` for each domain of `data` that has at least `MIN_ALIGNMENT_IMAGES` images."""
        options = self.settings.style_alignment
        self.style_alignments = None, None
        self.reset_predict_functions()

        def fit_alignment(images: ImageSet | None, domain: str) -> StyleAlignment | None:
            if images is None or len(images) < MIN_ALIGNMENT_IMAGES:
                return None
            style = self.encode(sample(images, options.image_count), domain)[1]
            return StyleAlignment.fit(style, options.min_polar_gain, options.harmonic_count)

        target = data.target if self.adapts else None
        self.style_alignments = fit_alignment(data.source, "source"), fit_alignment(target, "target")
        self.reset_predict_functions()

    def get_config(self) -> dict[str, Any]:
        alignments = [alignment and alignment.model_dump(mode="json") for alignment in self.style_alignments]
        return super().get_config() | ({"style_alignments": alignments} if any(alignments) else {})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        alignments = config.pop("style_alignments", None)
        model = super().from_config(config, custom_objects)
        if alignments and model.settings.align_style:
            model.style_alignments = tuple(alignment and StyleAlignment.of(alignment) for alignment in alignments)
        return model

    # Regression: the same model with numbers for labels

    @property
    def classifies(self) -> bool:  # type: ignore[override]
        return not self.settings.regression
