"""`Disentangler`, the base class of every method: a `keras.Model` whose loss is a set of named terms."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops
from tqdm.auto import tqdm

from keras_disent.backbones.backbone import OWN, Backbone, hash_arrays
from keras_disent.backbones.rates import BackboneRate
from keras_disent.data.conversion import as_image_set
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import parse_class_list
from keras_disent.data.pairing import Pair, pair, to_image_set_without_labels
from keras_disent.data.reading import read
from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.models import building, calibrating, inference, optimization, targets, weighting
from keras_disent.models.assessment import Assessment, warn_if_out_of_distribution
from keras_disent.models.callbacks import StopOnDivergence, Validate, set_monitor_mode
from keras_disent.models.domains import DOMAIN_NAMES, DOMAINS, SOURCE, TARGET
from keras_disent.models.encoder import create_encoder
from keras_disent.models.inference import BATCH_SIZE, MAX_EAGER_BATCHES
from keras_disent.models.model_format import FORMAT_VERSION, migrate_config
from keras_disent.models.settings import Ramp, Settings
from keras_disent.runtime import backends, devices
from keras_disent.runtime.keras_config import use_default_keras_config
from keras_disent.runtime.threads import map_prefetched
from keras_disent.tensors import Batch, Tensor, Terms
from keras_disent.uncertainty.saving import Calibration

Columns = dict[str, dict[str, np.ndarray]]
"""For each domain's name, the named arrays that training batches are sliced from, with one row per example."""
log = logging.getLogger(__name__)


class Disentangler(keras.Model):
    """A model that splits an example into a task code and a style code.

    A method subclasses this with its networks (`build_networks`, `build_head`), its objective (`loss_terms`) and its
    forward pass (`codes`, `outputs`).

    Args:
        classes: Class names, which integer labels then index, or their number. None takes them from the first `fit`.
        preset: `"compact"`, `"zoo"` for a deeper network, `"large"` for a GPU, or `"paper"` as published.
        ablation: `"source-only"`, `"paper-objective"`, `"additions-only"`, or one of the method's own.
        seed: Of the initial weights and of all randomness in training. None follows `keras.utils.set_random_seed`.
        **settings: Overrides of the preset. A Keras model given as `backbone` receives float pixels in 0..255; its
            output is averaged over any spatial or token axes.
    """

    method: ClassVar[str]
    citation: ClassVar[str] = ""
    settings_type: ClassVar[type[Settings]]
    head_attributes: ClassVar[tuple[str, ...]]
    """The attributes that `build_head` sets."""

    has_style = True
    """False if the style code has shape `(n, 0)`."""
    style_per_domain = False
    """Whether each domain has its own style space, so that style codes are not comparable across domains."""
    takes_features = False
    """Whether a feature matrix is accepted in place of images."""
    classifies = True
    """False for regression."""

    input_size: int
    """The height and width that images are resized to."""
    adapts: bool
    """Whether the last `fit` had a target domain, which is then the default inference domain."""
    classes_listed: bool
    """Whether the user named the classes, so that integer labels are indices into them."""
    intensity_ranges: dict[str, tuple[float, float]]
    """For each domain of images deeper than 8 bits, the sample values that map to 0 and 255."""
    skip_reason: str | None = None
    """Why the last `fit` skipped pseudo-labeling, if it did. A run then keeps its source-only model."""
    held_out_predictions: calibrating.HeldOutPredictions | None = None
    """Of the last `fit`'s labelled target examples, for the accuracy estimate. They are not saved."""
    optimizer: Any

    def __init__(
        self,
        classes: int | Sequence[Any] | None = None,
        *,
        preset: str = "compact",
        ablation: str | None = None,
        seed: int | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name=name or self.method, dtype="float32")
        network = settings.get("backbone")
        if isinstance(network, keras.Model):
            settings["backbone"] = OWN
        self.settings: Any = self.settings_type.resolve(preset, ablation, **settings)
        with use_default_keras_config():
            self.calibration = Calibration()
            self.backbone = Backbone(self.settings.backbone, dict(self.settings).get("size"))
        if isinstance(network, keras.Model):
            self.backbone.network = network
            self.backbone.measure()
        self.seed = seed
        if classes is None or isinstance(classes, int):
            self._classes, self.classes_listed = parse_class_list(range(classes or 0)), False
        else:
            self._classes, self.classes_listed = parse_class_list(classes), True
        self.adapts = self.settings.use_target
        self.intensity_ranges = {}
        self.random = keras.random.SeedGenerator(seed)
        # Variables, because a Python number would be a constant of the compiled step.
        self.steps_taken = self._add_counter("steps_taken")
        self.schedule_steps = self._add_counter("schedule_steps")
        self.trackers = {term: keras.metrics.Mean(name=term) for term in self.settings.list_terms()}
        self.score_tracker = keras.metrics.Mean(name="score")
        self._computed_terms: frozenset[str] = frozenset()
        self._has_warned_out_of_distribution = False
        self.reset_predict_functions()

    def _add_counter(self, name: str) -> keras.Variable:
        return self.add_weight(
            shape=(), initializer="zeros", dtype="int32", trainable=False, name=name, aggregation="only_first_replica"
        )

    @property
    def class_names(self) -> list[str]:
        """One name for each column of `predict`."""
        return list(self._classes)

    # Hooks that a method implements

    def build_networks(self) -> None:
        """Create and build every layer whose shape does not depend on the classes."""
        raise NotImplementedError

    def build_head(self) -> None:
        """Create and build every layer whose shape depends on the classes."""
        raise NotImplementedError

    def loss_terms(self, source: Batch, target: Batch | None) -> Terms:
        """The unweighted terms of the objective. Omit those that need a target when `target` is None."""
        raise NotImplementedError

    def training_columns(self, examples: ImageSet, domain: int) -> dict[str, np.ndarray]:
        """The arrays that a `Batch` is sliced from, `"inputs"` among them. The model may not be built yet."""
        raise NotImplementedError

    def network_inputs(self, raw: Tensor) -> Tensor:
        """Convert raw pixels of any size to the input of `codes`, in tensor operations."""
        raise NotImplementedError

    def input_batches(self, examples: ImageSet, batch_size: int) -> Iterable[np.ndarray]:
        """The input of `codes` for all `examples`, in batches of at most `batch_size`."""
        raise NotImplementedError

    def codes(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        """The deterministic task codes and style codes of `inputs` from `domain`."""
        raise NotImplementedError

    def outputs(self, task_code: Tensor) -> Tensor:
        """Uncalibrated class probabilities, or regression values, from the task code."""
        raise NotImplementedError

    # Hooks that a method may override

    def traits_and_task(self, inputs: Tensor, domain: int) -> tuple[Tensor, Tensor]:
        """The embeddings that confidence and novelty are computed from, and the task codes.

        An earlier layer makes better embeddings, since the task code discards what distinguishes unknown classes.
        """
        task = self.codes(inputs, domain)[0]
        return task, task

    def compute_channel_means(self, inputs: Tensor, embeddings: Tensor) -> Tensor:
        """`(n, channel_count)` mean intensities in 0..1, for a model whose embeddings ignore them; zeros by default."""
        return ops.minimum(ops.abs(embeddings[:, :1]), 0.0)  # LiteRT cannot convert `0 * embeddings`

    def compute_batch_outputs(self, batch: Batch, domain: int) -> Tensor:
        """`outputs` for a training batch of `domain` (0 for the source, 1 for the target), without augmentation."""
        return self.outputs(self.codes(self.network_inputs(batch["inputs"]), domain)[0])

    def get_term_weight(self, term: str) -> Tensor:
        """The weight of the loss term `term` at the current step."""
        weight = self.settings.weights.get(term, 0.0)
        if not isinstance(weight, Ramp):
            return weight
        progress = ops.cast(self.steps_taken, "float32") / ops.cast(ops.maximum(self.schedule_steps, 1), "float32")
        ramp_fraction = ops.clip((progress - weight.after) / max(weight.until - weight.after, 1e-9), 0, 1)
        return weight.start + (weight.end - weight.start) * ramp_fraction

    def list_mixed_precision_layers(self) -> list[keras.Layer]:
        """The layers that compute in bfloat16 under mixed precision. Their outputs must be cast back to float32."""
        # A frozen backbone stays float32, so that cached features are the same on every device.
        if not self.settings.fine_tune:
            return []
        layers = self.backbone._flatten_layers()  # Keras has no public list of nested layers
        return [layer for layer in layers if isinstance(layer, keras.layers.Dense | keras.layers.Conv2D)]

    def why_no_swaps(self) -> str:
        """The reason that the model cannot `decode`, or an empty string if it can."""
        return f"{type(self).__name__} has no image decoder, so it cannot swap styles."

    def decode(self, task: np.ndarray, style: np.ndarray, domain: str | None = None) -> np.ndarray:
        """Generate uint8 images from task codes and style codes like those of `encode`."""
        raise UserError(self.why_no_swaps())

    # Building and calling

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        if not self._classes:
            raise UserError("This model does not know its classes yet: fit it, or pass `classes`.")
        with building.create_layers(self):
            if self.settings.fine_tune:
                self.backbone.attach_pretrained()
            self.backbone.set_frozen(not self.settings.fine_tune)
            self.build_networks()
            self.build_head()

    @use_default_keras_config()
    def call(self, inputs: Tensor) -> Tensor:
        """The result of `predict` in the inference domain, for a tensor of pixels in 0..255 or of features."""
        return self.assess_batch(self.get_domain_index(None), self.preprocess(inputs))[0]

    def preprocess(self, inputs: Tensor) -> Tensor:
        """Convert the input of `call` to that of `codes`. One image without a batch axis becomes a batch of one."""
        is_matrix = self.takes_features and len(inputs.shape) == 2 and not inference.is_single_image(inputs)
        return self.network_inputs(ops.cast(inputs, "float32") if is_matrix else inference.to_pixel_batch(inputs))

    def get_input_shape(self) -> tuple[int | None, ...]:
        """The shape of a batch for `call`: images of any size, or feature rows for a model that takes no images."""
        if self.takes_features and self.settings.backbone is None:
            return None, self.settings.feature_units
        return None, None, None, 3

    def summary(self, *arguments: Any, **options: Any) -> None:
        """`keras.Model.summary`, after building the model if it knows its classes."""
        if self._classes:
            self.build()
            building.set_output_width(self.calibration, len(self._classes))
            building.set_output_width(self.backbone, self.backbone.width if self.settings.backbone else 0)
        super().summary(*arguments, **options)

    # The loss and the steps

    def compute_terms(self, batch: Mapping[str, Batch]) -> dict[str, Tensor]:
        """The unweighted value of each loss term that has a weight, on `{"source": ..., "target": ...}`."""
        terms = self.loss_terms(batch["source"], batch.get("target"))
        for name in terms.keys() - self.settings.list_terms():
            raise UserError(f"The loss term {name} has no weight: list it in added_terms of the model's settings_type.")
        return {name: compute_term() for name, compute_term in terms.items() if self.settings.weights.get(name)}

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """The scalar loss of a training step or a test step.

        In training, `x` is `{"source": batch, "target": batch}` and the loss is the weighted sum of `loss_terms`.
        Otherwise it is the cross-entropy of the probabilities `y_pred` for the class indices `y`, or for regression
        their Euclidean distance.
        """
        if training and isinstance(x, Mapping):
            terms = self.compute_terms(x)
            self._computed_terms = frozenset(terms)
            for name, value in terms.items():
                self.trackers[name].update_state(ops.stop_gradient(ops.convert_to_tensor(value)))
            return sum(self.get_term_weight(name) * value for name, value in terms.items())
        if self.classifies:
            likelihoods = ops.sum(y_pred * ops.one_hot(y, len(self._classes)), -1)
            losses = -ops.log(ops.maximum(likelihoods, 1e-12))
        else:
            losses = ops.norm(ops.subtract(y_pred, y), axis=-1)
        if sample_weight is not None:
            losses = losses * sample_weight
        # A replica's shard of the last batch may be empty.
        return ops.divide_no_nan(ops.sum(losses), ops.cast(ops.shape(losses)[0], "float32"))

    @use_default_keras_config()
    def train_step(self, *arguments: Any) -> Any:
        """Update the weights from `compute_loss` on one batch. The arguments are `(data)`, or JAX's `(state, data)`."""
        return backends.run_train_step(self, self.compute_loss, self._apply_gradients, *arguments)

    def _apply_gradients(
        self, batch: dict[str, Batch], loss: Tensor, gradients: Sequence[Tensor | None]
    ) -> dict[str, Tensor]:
        """Update the metrics, the weights and the step counter, and return the epoch's running means."""
        self._get_loss_tracker().update_state(loss)
        if self._get_compiled_metrics() is None:
            results = self.get_metrics_result()
        else:
            source = batch["source"]
            results = self.compute_metrics(batch, source["labels"], self.compute_batch_outputs(source, SOURCE))
        # JAX gives a zero gradient where the other backends give None; weight decay must apply on all of them.
        gradients = [
            ops.zeros(weight.shape, weight.dtype) if gradient is None else gradient
            for gradient, weight in zip(gradients, self.trainable_variables, strict=True)
        ]
        self.optimizer.apply(gradients, self.trainable_variables)
        self.steps_taken.assign_add(1)
        unused_names = {self.score_tracker.name, *self.trackers} - self._computed_terms
        return {name: value for name, value in results.items() if name not in unused_names}

    @use_default_keras_config()
    def test_step(self, *arguments: Any) -> Any:
        """Update the metrics on one labelled batch. The arguments are those of `train_step`."""
        return backends.run_test_step(self, self._test_batch, *arguments)

    def _test_batch(self, data: Any) -> dict[str, Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self._predict_batch(data)[0]
        loss = self.compute_loss(x, y, y_pred, sample_weight, training=False)
        self._get_loss_tracker().update_state(loss, sample_weight=ops.shape(y)[0])
        if self.classifies:
            scores = ops.equal(ops.argmax(y_pred, -1), y)
        else:
            scores = ops.mean(ops.abs(ops.subtract(y_pred, y)), -1)
        self.score_tracker.update_state(ops.cast(scores, "float32"))
        return self._select_test_logs(self.compute_metrics(x, y, y_pred, sample_weight))

    def _select_test_logs(self, results: dict[str, Tensor]) -> dict[str, Tensor]:
        """The loss, the accuracy or mean absolute error, and then any other metrics, from `get_metrics_result`."""
        logs = {name: value for name, value in results.items() if name not in self.trackers}
        score_name = "accuracy" if self.classifies else "mean_absolute_error"
        return {"loss": logs.pop("loss"), score_name: logs.pop(self.score_tracker.name)} | logs

    @use_default_keras_config()
    def predict_step(self, *arguments: Any) -> Any:
        """The fields of an `Assessment` for one batch. The arguments are those of `train_step`."""
        return backends.run_predict_step(self, self._predict_batch, *arguments)

    def _predict_batch(self, data: Any) -> tuple[Tensor, ...]:
        # The domain is a dictionary key, so that Keras compiles one function per domain.
        ((domain, inputs),) = data[0].items()
        return self.assess_batch(DOMAINS[domain], ops.convert_to_tensor(inputs))

    def _get_loss_tracker(self) -> keras.Metric:
        return next(metric for metric in self.metrics if metric.name == "loss")

    def _get_compiled_metrics(self) -> Any:
        """Keras's container of the metrics given to `compile`, or None."""
        return next((metric for metric in self.metrics if metric.name == "compile_metrics"), None)

    def _build_compiled_metrics(self, labels: np.ndarray) -> None:
        metrics = self._get_compiled_metrics()
        if metrics is not None and not metrics.built:
            metrics.build(keras.KerasTensor(labels.shape), keras.KerasTensor((len(labels), len(self._classes))))

    def _maybe_symbolic_build(self, *arguments: Any, **options: Any) -> None:
        """Skip Keras's automatic build, which fails on a nested batch. Everything is built before its loops start."""

    # Training

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        """`keras.Model.compile` without a `loss`: the objective is the method's own.

        Metrics receive class indices and probabilities. In training they are computed on the source batch.
        """
        optimization.check_compile_arguments(loss, loss_weights, [metrics, weighted_metrics])
        super().compile(optimizer, None, None, metrics, weighted_metrics, *arguments, **options)

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        steps_per_epoch: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        validation_freq: int | list[int] = 1,
        validation_batch_size: int | None = None,
        validation_steps: int | None = None,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> keras.callbacks.History:
        """Train on `kd.data.pair(source, target)`, or on one domain given as `x` (and `y`), and then calibrate.

        Data with some of the model's classes keep its head, and any further classes extend it. Entirely different
        classes get a new head. `validation_split` holds out a random fraction of the source. Source examples are
        sampled in proportion to `class_weight` and `sample_weight`. The other arguments are those of `keras.Model.fit`.

        After a `fit` without a target, an adapted model serves the domain of `x`, and logs a warning that says so.
        """
        data, callbacks = self.to_pair(x, y), list(callbacks or ())
        weights = weighting.parse_sample_weight(sample_weight, len(data.source))
        validation_domain = None
        if validation_data is None and validation_split:
            validation_indices, validation_data = weighting.split_validation(data, validation_split)
            weights[validation_indices], validation_domain = 0, "source"
        if validation_data is not None:
            limits = {"batch_size": validation_batch_size, "steps": validation_steps}
            callbacks.insert(0, Validate(validation_data, validation_domain, validation_freq, **limits))
        set_monitor_mode(callbacks)

        was_adapted = self.adapts and self._is_trained()
        columns = self.prepare(dataclasses.replace(data, weights=weighting.validate_weights(weights)))
        if was_adapted and not self.adapts:
            log.warning(
                "fit got no target, so this adapted model now serves the source domain: that of the examples just "
                "given. To keep serving a target domain, pass kd.data.pair(source, target)."
            )
        weights *= weighting.expand_class_weight(class_weight, columns["source"]["labels"], self._classes)
        data = dataclasses.replace(
            data, batch_size=batch_size or data.batch_size, weights=weighting.validate_weights(weights)
        )
        steps_per_epoch = steps_per_epoch or len(data)
        if not int(self.schedule_steps.numpy()):
            self.schedule_steps.assign(epochs * steps_per_epoch)
        history = self.fit_prepared(data, columns, callbacks, epochs=epochs, steps_per_epoch=steps_per_epoch, **options)
        if self.classifies:
            self.calibrate(data if self.adapts else dataclasses.replace(data, target=None))
        return history

    def fit_prepared(
        self, data: Pair, columns: Columns, callbacks: Sequence[Any], **options: Any
    ) -> keras.callbacks.History:
        """Call `keras.Model.fit` on the `columns` that `prepare` returned, from the batch at index `steps_taken`."""
        devices.check_batch_size(self, data.batch_size)
        dataset = backends.create_training_dataset(data.batches(columns), int(self.steps_taken.numpy()))
        with backends.ensure_update_order():
            return super().fit(dataset, callbacks=[StopOnDivergence(), *callbacks], **options | {"shuffle": False})

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Run one training step on `x` and `y`, or on a `kd.data.pair` of two batches.

        The first batch sets the classes, unless the model has them. A trained model keeps its inference domain. The
        step discards the calibration: call `calibrate` after the last one. Ramps advance over `schedule_steps` steps.
        """
        data = self._to_scaled_pair(x, y, "source") if self._is_trained() else self.to_pair(x, y)
        labels = self._encode_targets(data) if self._classes else None
        has_target = data.target is not None and self.settings.use_target
        # `prepare` fits a feature model's statistics, which a later batch must not replace.
        if labels is None or not self._is_trained() or (has_target and not (self.adapts and self.takes_features)):
            columns = self.prepare(data)
        else:
            self.calibration.calibrator = None
            columns = self._collect_columns(data)
            columns["source"]["labels"] = labels
            self._build_optimizer(labels)
        weights = weighting.parse_sample_weight(sample_weight, len(data.source))
        weights *= weighting.expand_class_weight(class_weight, columns["source"]["labels"], self._classes)
        data = dataclasses.replace(data, batch_size=len(data.source), weights=weighting.validate_weights(weights))
        batch = data.batches(columns)(int(self.steps_taken.numpy()))
        with backends.ensure_update_order():
            return super().train_on_batch(
                keras.tree.map_structure(ops.convert_to_tensor, batch), return_dict=return_dict
            )

    @use_default_keras_config()
    def prepare(self, data: Pair) -> Columns:
        """Build the model and its optimizer for `data`, discard the calibration, and return the training columns."""
        old_classes, was_adapted = self._classes, self.adapts
        self.calibration.calibrator = self.held_out_predictions = None
        columns = self._collect_columns(data)
        columns["source"]["labels"] = self.adopt_labels(data)
        self.adapts = "target" in columns
        for domain in columns:
            if intensity_range := getattr(data, domain).intensity_range:
                self.intensity_ranges[domain] = intensity_range
        with devices.get_strategy_scope(self):
            if not self.built:
                self.build()
            elif self._classes != old_classes:
                building.replace_head(self, old_classes)
                if self._has_optimizer():
                    optimization.reset_optimizer(self)
        self._build_optimizer(columns["source"]["labels"])
        if (self._classes, self.adapts) != (old_classes, was_adapted):
            self.train_function = None
            self.reset_predict_functions()
        return columns

    def _collect_columns(self, data: Pair) -> Columns:
        columns = {"source": self.training_columns(data.source, SOURCE)}
        if data.target is not None and self.settings.use_target:
            columns["target"] = self.training_columns(data.target, TARGET)
        return columns

    def _build_optimizer(self, labels: np.ndarray) -> None:
        """Compile the model if it has no optimizer, and create the variables of the optimizer and of the metrics."""
        with devices.get_strategy_scope(self):
            if not self._has_optimizer():
                self.compile(run_eagerly=self.run_eagerly)
            if self.settings.fine_tune and not isinstance(self.optimizer, keras.optimizers.MultiOptimizer):
                optimization.apply_backbone_rate(self)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            self._build_compiled_metrics(labels)

    def _has_optimizer(self) -> bool:
        return self.compiled and self.optimizer is not None

    def _is_trained(self) -> bool:
        return self.built and (bool(self.steps_taken.numpy()) or self.calibration.calibrator is not None)

    def adopt_labels(self, data: Pair) -> np.ndarray:
        """Update the model's classes to cover the source's labels, and return the targets of the head."""
        if not self.classifies:
            values = targets.to_regression_targets(data.labels, data.class_names)
            if len(self._classes) != values.shape[1]:
                self._classes = tuple(map(str, range(values.shape[1])))
            return values
        indices, class_names = targets.merge_classes(
            data.labels, data.class_names, self._classes, self.classes_listed, self.built
        )
        if class_names[: len(self._classes)] != self._classes:
            self.classes_listed = False
        self._classes = class_names
        return indices

    def restart_schedules(self) -> None:
        """Make the next `fit` run the weights' ramps from their start, as the first one did."""
        self.steps_taken.assign(0)
        self.schedule_steps.assign(0)

    def calibrate(self, data: Pair, baseline: "Disentangler | None" = None, **options: Any) -> dict[str, Any] | None:
        """Fit the calibration of confidence and novelty, as `fit` does at its end. No predicted class changes.

        Args:
            data: `kd.data.pair(source, target)`: the training data.
            baseline: The source-only model, whose uncertainty helps to detect unknown classes.
            **options: Further arguments of `calibrating.fit_calibration`.

        Returns:
            The estimated accuracy on the target, if there is one: a `value` between `low` and `high`.
        """
        self.calibration.calibrator, estimate = calibrating.fit_calibration(self, data, baseline, **options)
        return estimate

    # Evaluation

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = 0,
        *,
        domain: str | None = None,
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> dict[str, float] | list[float]:
        """The loss (cross-entropy), the accuracy and any compiled metrics, on examples labelled by class name.

        For regression they are the mean Euclidean distance and the mean absolute error. It needs no `compile`.
        `domain` is that of `predict`, and the other arguments are those of `keras.Model.evaluate`.
        """
        data, batch_size = self._to_scaled_pair(x, y, domain), batch_size or BATCH_SIZE
        example_count = min(len(data.source), steps * batch_size) if steps else len(data.source)
        arrays = [self._encode_targets(data)]
        if sample_weight is not None:
            arrays.append(weighting.parse_sample_weight(sample_weight, len(data.source)).astype("float32"))
        starts = range(0, example_count, batch_size)
        batches = (
            (inputs, *(array[start : start + batch_size] for array in arrays))
            for start, inputs in zip(starts, self._load_batches(data.source, domain, batch_size), strict=False)
        )
        with devices.get_strategy_scope(self):
            if not self.compiled:
                self.compile(optimizer=None, run_eagerly=self.run_eagerly)
            self._build_compiled_metrics(arrays[0])
        logs = inference.run_keras_loop(
            super().evaluate, batches, steps=len(starts), verbose=verbose, callbacks=callbacks, return_dict=True
        )
        totals = self._select_test_logs(self.get_metrics_result())
        if devices.count_replicas(self) > 1:  # the logs are an unweighted mean over replicas of unequal shards
            logs |= {name: float(value) for name, value in totals.items()}
        logs = {name: logs[name] for name in (*totals, *logs) if name in logs}  # JAX sorts the keys
        if "accuracy" in logs and sample_weight is None and not self.stop_evaluating:
            logs["accuracy"] = round(logs["accuracy"] * example_count) / example_count  # undo float32 rounding
        return logs if return_dict else list(logs.values())

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` on `x` and `y` as one batch."""
        data = self._to_scaled_pair(x, y, None)
        return self.evaluate(data, batch_size=len(data.source), sample_weight=sample_weight, return_dict=return_dict)

    def get_class_indices(self, labels: Any, names: tuple[str, ...] | None) -> np.ndarray:
        """The column of `predict` for each label. `labels` index `names`, or are raw labels if that is None."""
        return targets.get_class_indices(labels, names, self.class_names, self.classes_listed)

    def _encode_targets(self, data: Pair) -> np.ndarray:
        if self.classifies:
            return self.get_class_indices(data.labels, data.class_names).astype("int32")
        return targets.to_regression_targets(data.labels, data.class_names)

    # Inference

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = 0,
        *,
        domain: str | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Class probabilities, `(n, class_count)`. Each row's maximum is the calibrated confidence of its class.

        A path's rows are in the order of `kd.data.read(path)`.

        Args:
            x: Raw images of any size: an array, a list of arrays, a path, or anything else `as_image_set` takes.
            batch_size: Images per batch. It does not change the result.
            verbose: Whether to show a progress bar.
            domain: `"source"` or `"target"`: where the images come from. An adapted model assumes the target.
            callbacks: Keras callbacks.
        """
        examples, batch_size = self.to_image_set(x, domain), batch_size or BATCH_SIZE
        batches, steps = self._load_batches(examples, domain, batch_size), math.ceil(len(examples) / batch_size)
        if steps == 1 and self.steps_per_execution == 1 and not (verbose or callbacks):
            with devices.disable_distribution():  # one batch needs no input pipeline, whose start-up would dominate
                outputs = super().predict_on_batch(next(batches))
        else:
            select_probabilities = keras.callbacks.LambdaCallback(
                on_predict_batch_end=lambda _, logs: logs.update(outputs=logs["outputs"][0])
            )
            callbacks = [select_probabilities, *callbacks] if callbacks else None
            tuples = ((batch,) for batch in batches)
            outputs = inference.run_keras_loop(
                super().predict, tuples, steps=steps, verbose=verbose, callbacks=callbacks
            )
        assessment = Assessment(*outputs)
        if assessment.is_out_of_distribution is not None and not self._has_warned_out_of_distribution:
            outlier_count = int(assessment.is_out_of_distribution.sum())
            self._has_warned_out_of_distribution = warn_if_out_of_distribution(outlier_count, len(examples))
        return assessment.probabilities

    def predict_on_batch(self, x: Any) -> np.ndarray:
        """`predict` on `x` as one batch. One image without a batch axis gives one row."""
        examples = self.to_image_set([x] if inference.is_single_image(x) else x)
        return self.predict(examples, batch_size=len(examples))

    def novelty(self, images: Any, domain: str | None = None) -> np.ndarray:
        """`(n,)` open-set scores: each image's dissimilarity to the known classes. Above 1, it is probably of none."""
        self.require_calibration()
        return np.asarray(self.assess(images, domain).novelty)

    def assess(self, images: Any, domain: str | None = None) -> Assessment:
        """The probabilities, novelty and out-of-distribution flags of `images`, from one pass."""
        return Assessment(*self._map_batches(self.assess_batch, images, domain))

    def traits(self, images: Any, domain: str | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The embeddings, the channel means and the uncalibrated probabilities of `images`."""
        return self._map_batches(self._embed_batch, images, domain)

    def encode(
        self, images: Any, domain: str | None = None, *, batch_size: int | None = None, verbose: Any = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The task codes and the style codes, with one row per image. The arguments are those of `predict`."""
        return self._map_batches(self._encode_batch, images, domain, batch_size, verbose)

    def get_encoder(self, domain: str | None = None) -> keras.Model:
        """A functional model from raw pixels in 0..255 to `{"task": ..., "style": ...}`, the codes of `encode`.

        It holds a trainable copy of the weights and of the backbone, so training it leaves this model unchanged. For
        a model that was fitted on a feature matrix, its input is such a matrix.

        Args:
            domain: `"source"` or `"target"`: where the images come from. An adapted model assumes the target.
        """
        return create_encoder(self.self_contained(), DOMAIN_NAMES[self.get_domain_index(domain)])

    def swap(
        self, content: Any, style: Any, domain: str | None = None, content_domain: str | None = None
    ) -> np.ndarray:
        """Generate row i of `content` in the style of row i of `style`: uint8 `(n, size, size, channels)`.

        Args:
            content: Raw images, in any form that `predict` takes.
            style: The same number of raw images.
            domain: The domain of the style images, and so of the result.
            content_domain: The domain of the content images, if it differs.
        """
        if reason := self.why_no_swaps():
            raise UserError(reason)
        task_codes, style_codes = self.encode(content, content_domain or domain)[0], self.encode(style, domain)[1]
        if len(task_codes) != len(style_codes):
            raise UserError(
                f"swap pairs images row by row, but got {len(task_codes)} content and {len(style_codes)} style images."
            )
        return self.decode(task_codes, style_codes, domain)

    def require_calibration(self) -> None:
        """Raise a `UserError` if the model is uncalibrated."""
        if self.calibration.calibrator is None:
            raise UserError(
                "This model is not calibrated, so it cannot score novelty: an older version saved it, or it is from "
                "the middle of training. Call model.calibrate(data), or train it once more with train --from MODEL."
            )

    def _embed_batch(self, domain: int, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embeddings, task = self.traits_and_task(inputs, domain)
        return embeddings, self.compute_channel_means(inputs, embeddings), self.outputs(task)

    def assess_batch(self, domain: int, inputs: Tensor) -> tuple[Tensor, ...]:
        """The fields of an `Assessment`, as tensors, for the input of `codes`."""
        embeddings, channel_means, probabilities = self._embed_batch(domain, inputs)
        if self.calibration.calibrator is None:
            return (probabilities,)
        return self.calibration.calibrator.assess(embeddings, channel_means, probabilities)

    def _encode_batch(self, domain: int, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.codes(inputs, domain)

    @use_default_keras_config()
    def _map_batches(
        self, method: Any, images: Any, domain: str | None, batch_size: int | None = None, verbose: Any = 0
    ) -> Any:
        """The concatenated results of `method(domain_index, inputs)` over batches of `images`."""
        self.build()
        examples, batch_size = self.to_image_set(images, domain), batch_size or BATCH_SIZE
        eager = self.takes_features and len(examples) <= MAX_EAGER_BATCHES * batch_size
        run = self.get_compiled_function(method, self.get_domain_index(domain), eager)
        results = tqdm(
            map_prefetched(run, self.input_batches(examples, batch_size)),
            total=math.ceil(len(examples) / batch_size),
            unit="batch",
            disable=None if verbose else True,
            leave=False,
        )
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *results)

    def get_compiled_function(self, method: Callable[..., Any], domain: int, eager: bool = False) -> Callable[..., Any]:
        """`method(domain, *tensors)` as a compiled function of NumPy arrays, cached per method and domain."""
        self._reset_stale_predict_functions()
        return self._compile_method(method.__name__, domain, eager and keras.backend.backend() == "tensorflow")

    def reset_predict_functions(self) -> None:
        """Discard the compiled inference functions, after a change to anything that they hold as a constant."""
        self._compiled_calibration = self.calibration.calibrator
        self.predict_function = self.test_function = None
        self._compile_method = functools.cache(
            lambda name, domain, eager: backends.compile_inference(
                self, functools.partial(getattr(self, name), domain), eager
            )
        )

    def _reset_stale_predict_functions(self) -> None:
        if self._compiled_calibration is not self.calibration.calibrator:
            self.reset_predict_functions()

    # Input conversion

    def to_pair(self, x: Any, y: Any) -> Pair:
        """The arguments `x` and `y` of `fit` or `evaluate` as a `Pair`."""
        if isinstance(x, str | Path) and y is None:
            x = self._read_labelled(x)
        return x if isinstance(x, Pair) else pair(x if y is None else (x, y))

    def to_image_set(self, images: Any, domain: str | None = None) -> ImageSet:
        """Anything that `predict` takes as an `ImageSet`, scaled by the intensity range of `domain`."""
        return to_image_set_without_labels(images).with_default_intensity_range(self.get_intensity_range(domain))

    def _to_scaled_pair(self, x: Any, y: Any, domain: str | None) -> Pair:
        """`to_pair` with the saved intensity range of `domain`, instead of one that is fitted to `x`."""
        if isinstance(x, Pair):
            return x
        if y is None and isinstance(x, tuple) and len(x) == 2:
            x, y = x
        if y is not None:
            return pair((self.to_image_set(x, domain), y))
        examples = self._read_labelled(x)
        return pair(examples.with_default_intensity_range(self.get_intensity_range(domain)))

    def _read_labelled(self, x: Any) -> ImageSet:
        if isinstance(x, str | Path):
            return read(x, labelled=True, known=self.class_names)
        return as_image_set(x, labelled=True)

    def get_intensity_range(self, domain: str | None) -> tuple[float, float] | None:
        """The entry of `intensity_ranges` that scales the images of `domain`."""
        domain_name = DOMAIN_NAMES[self.get_domain_index(domain)]
        return self.intensity_ranges.get(domain_name, self.intensity_ranges.get("source"))

    @use_default_keras_config()
    def _load_batches(self, examples: ImageSet, domain: str | None, batch_size: int) -> Iterator[dict[str, np.ndarray]]:
        """Build the model, and return the `x` of `predict_step` or `test_step` for each batch of `examples`."""
        self.build()
        self._reset_stale_predict_functions()
        domain_name = DOMAIN_NAMES[self.get_domain_index(domain)]
        return ({domain_name: inputs} for inputs in self.input_batches(examples, batch_size))

    def get_domain_index(self, domain: str | None) -> int:
        """`SOURCE` or `TARGET` for a domain's name; for None, the inference domain."""
        if domain is None:
            return TARGET if self.adapts else SOURCE
        if domain not in DOMAINS:
            raise make_unknown_name_error("domain", domain, DOMAINS)
        if DOMAINS[domain] == TARGET and not self.adapts:
            raise UserError("This model was trained on one domain, so it has no target domain. Leave `domain` out.")
        return DOMAINS[domain]

    # Copying, saving and exporting

    def copy(self, settings: Settings | None = None, seed: int | None = None) -> Self:
        """A model with the same weights and no optimizer.

        Args:
            settings: Other settings of the same architecture. The copy is then uncalibrated.
            seed: The seed of a copy with other `settings`.
        """
        if settings and settings.fine_tune and self.backbone.network is None:
            return self.self_contained().copy(settings, seed)  # fine-tuning needs the backbone's weights in the model
        config = self.get_config()
        if settings is not None:
            config |= {"settings": settings.model_dump(mode="json"), "seed": seed}
        copy = self.from_config(config)
        copy.build()
        copy.set_weights(self.get_weights())
        if settings is None:
            copy.calibration.calibrator = self.calibration.calibrator
            copy.held_out_predictions = self.held_out_predictions
        return copy

    def set_weights(self, weights: Any) -> None:
        """`keras.Model.set_weights`. It discards the calibration, which was fitted for the old weights."""
        super().set_weights(weights)
        self.calibration.calibrator = None

    @use_default_keras_config()
    def self_contained(self) -> Self:
        """A copy that holds the weights of its pretrained backbone instead of a reference, as an export needs."""
        self.build()
        copy = self.copy()
        if self.settings.backbone is not None:
            copy.backbone.attach_pretrained()
            copy.backbone.set_frozen(not self.settings.fine_tune)
        return copy

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **options: Any,
    ) -> None:
        """`keras.Model.export`, including the backbone. The default input is uint8 `(n, height, width, 3)`."""
        model, shape = self.self_contained(), self.get_input_shape()
        if keras.backend.backend() == "torch" and format == "tf_saved_model" and input_signature is None:
            backends.export_with_tensorflow(model, filepath)
            return
        default_signature = [keras.InputSpec(shape=shape, dtype="uint8" if len(shape) == 4 else "float32")]
        keras.Model.export(model, filepath, format, verbose, input_signature or default_signature, **options)

    def fingerprint(self) -> str:
        """The SHA-256 hash of the weights."""
        return hash_arrays(self.get_weights())

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "classes": self.class_names or None,
            "classes_listed": self.classes_listed,
            "adapts": self.adapts,
            "intensity_ranges": {domain: list(limits) for domain, limits in self.intensity_ranges.items()},
            "seed": self.seed,
            "settings": self.settings.model_dump(mode="json"),
            "backbone_network": self.backbone.get_network_config(),
        }

    @classmethod
    @use_default_keras_config()
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = migrate_config(config)
        settings = cls.settings_type.drop_retired(config.pop("settings"))
        adapts, classes_listed = config.pop("adapts"), config.pop("classes_listed")
        network_config, intensity_ranges = config.pop("backbone_network"), config.pop("intensity_ranges")
        model = cls(**config, **settings)
        if network_config:
            model.backbone.attach_from_config(network_config)
        # The saved settings are complete: the preset, which may have changed since, must not add to them.
        model.settings = cls.settings_type.of(settings)
        model.adapts, model.classes_listed = adapts, classes_listed
        model.intensity_ranges = {domain: (low, high) for domain, (low, high) in intensity_ranges.items()}
        return model

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": None} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build()

    def get_compile_config(self) -> dict[str, Any]:
        if not self._has_optimizer():
            return {}
        return super().get_compile_config() | {"backbone_rate": isinstance(self.optimizer, BackboneRate)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Earlier releases saved a loss that they ignored.
        options = {key: value for key, value in config.items() if key not in ("loss", "loss_weights", "backbone_rate")}
        self.compile(**keras.saving.deserialize_keras_object(options))
        if config.get("backbone_rate"):
            optimization.apply_backbone_rate(self)
        if self.built:
            self.optimizer.build(self.trainable_variables)
