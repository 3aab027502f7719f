"""The `Trainer`, which runs a recipe's stages: augmentation selection, the source-only model, and adaptation."""

import contextlib
import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import keras
import numpy as np

from keras_disent import data, evaluation, run_files
from keras_disent.backbones.backbone import Backbone
from keras_disent.data.image_set import ImageSet
from keras_disent.data.pairing import Pair, pair_with_labelled
from keras_disent.data.sampling import sample, sample_stratified
from keras_disent.evaluation import label_free
from keras_disent.evaluation.report.summary import describe_features
from keras_disent.models.base import Disentangler
from keras_disent.models.callbacks import DivergedError
from keras_disent.models.feature_model import FeatureModel
from keras_disent.models.registry import get_model_class
from keras_disent.options import merge
from keras_disent.runtime.devices import describe_device
from keras_disent.training import adaptation_check, augmentation_check, augmentation_selection, fitting, scoring
from keras_disent.training.augmentation_selection import Decisions, describe_dropped, list_augmentations
from keras_disent.training.data_arguments import get_locations
from keras_disent.training.label_merging import get_random_label_mask
from keras_disent.training.recipe import Recipe
from keras_disent.training.recipe_resolution import RunOptions, resolve_recipe, resolve_splits
from keras_disent.training.result import Result
from keras_disent.training.splits import DataSplits

STAGE_SEED_OFFSET = 2**20
MAX_SOURCE_EXAMPLES_SCORED = 2000
NO_FEATURE_SELECTION = {"feature_weights": None, "normalization": None}
log = logging.getLogger(__name__)


class Stage(NamedTuple):
    """One call of `fit_model` in a run."""

    label: str
    checkpoint_name: str
    seed_index: int
    """With a warm start, each stage has its own seed, or it would repeat the previous stage's batches."""


SELECTION_STAGE = Stage("Augmentation selection", run_files.SELECTION_CHECKPOINT, 2)
SOURCE_ONLY_STAGE = Stage("Source only", run_files.BASELINE_CHECKPOINT, 1)
ADAPTATION_STAGE = Stage("Adapting", run_files.CHECKPOINT, 0)
SINGLE_DOMAIN_STAGE = Stage("Training", run_files.CHECKPOINT, 0)


class StageResult(NamedTuple):
    """A trained model, without an optimizer and on one device, and the record of its training."""

    model: Disentangler
    history: dict[str, list[float]]
    seconds: float = 0.0
    stage_steps: int = 0
    warm_start_steps: int = 0
    """The steps of this run's earlier stages that the model continues from."""
    augmentation: Decisions | None = None
    """The outcome of augmentation selection."""
    skip_reason: str | None = None
    """Why the model did not self-train on the target."""
    uses_closed_form_labels: bool = False
    """Whether its pseudo-labels came from `PseudoLabeler`, which has its own checks and its own fallback."""
    features: Mapping[str, Any] = NO_FEATURE_SELECTION
    """The `feature_weights` and the `normalization` that it selected."""

    @property
    def steps(self) -> int:
        return self.warm_start_steps + self.stage_steps


class Outcome(NamedTuple):
    """The model that a run returns, and why."""

    selected: StageResult
    diagnostics: dict[str, Any] | None = None
    failure_reason: str | None = None
    fallback: Literal["source_only", "safe_classifier"] | None = None


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains, checks, calibrates and scores the models of one resolved recipe.

    Attributes:
        recipe: A recipe whose `model` lists every setting.
        splits: The data.
        start_model: The model to fine-tune. It is copied, never modified.
        backbone_network: A user's own backbone. It is copied too.
        run_directory: Where each stage saves a checkpoint, and resumes from it.
        tensorboard_directory: Where each stage logs its losses.
        model_scope: Returns the context in which to create a model, such as a distribution strategy's scope.
    """

    recipe: Recipe
    splits: DataSplits
    start_model: Disentangler | None = None
    backbone_network: keras.Model | None = None
    run_directory: Path | None = None
    tensorboard_directory: Path | None = None
    model_scope: Callable[[], Any] = contextlib.nullcontext

    @classmethod
    def from_data(
        cls,
        source: Any = None,
        target: Any = None,
        *,
        labelled: Any = None,
        test: Any = None,
        classes: Any = None,
        skip_damaged: bool = False,
        sample_weight: np.ndarray | None = None,
        **arguments: Any,
    ) -> Self:
        """Read the data and resolve the recipe. `sample_weight` is `(len(source),)`; the rest is as for `kd.adapt`."""
        options = RunOptions.from_arguments(**arguments)
        splits = resolve_splits(options, source, target, test, labelled, classes, skip_damaged)
        sets = {"source": source, "target": target, "test": test, "labelled": labelled}
        recipe = resolve_recipe(splits, options, data={role: get_locations(each) for role, each in sets.items()})
        return cls(recipe, splits._replace(sample_weight=sample_weight), options.start_model, options.backbone_network)

    def fit(self, baseline: StageResult | None = None, *, compare: bool = True) -> Result:
        """Run every stage that the recipe needs. The test set is not read.

        Args:
            baseline: What `fit_source_only` returned for the same recipe and source, to reuse for another target.
            compare: Whether to train a source-only model even if only the comparison needs it.
        """
        for line in (*self.splits.describe_sets(), f"Device: {describe_device()}"):
            log.info("%s", line)
        training = self.recipe.training
        if baseline is None and ((compare and self._adapts) or training.warm_start or training.strong_augmentations):
            baseline = self.fit_source_only()
        outcome = self._fit_adapted(baseline) if self._adapts else self._fit_single_domain(baseline)
        baseline = baseline if self._adapts else None
        selected, source_only = outcome.selected, baseline and baseline.model

        if features_line := describe_features(selected.features):
            log.info("%s", features_line)
        log.info("Calibrating")
        estimate = self._calibrate_models(selected.model, source_only)
        source_accuracy, underfitting = self._check_underfitting(selected.model)
        metrics = {
            "target_accuracy": None,
            "estimated_accuracy": estimate,
            "targets": scoring.monitor_sites(selected.model, self._training_splits),
            "labelled": len(self.splits.labelled or ()),
            "train_seconds": round(selected.seconds, 1),
            "steps": selected.stage_steps,
            "warm_start_steps": selected.warm_start_steps,
            "augmentation": selected.augmentation,
            "augmentation_check": self._augmentation_check,
            **selected.features,
            "seed": self.recipe.seed,
            "source_only": baseline and {"target_accuracy": None, "steps": baseline.steps},
            "source_accuracy": source_accuracy,
            "underfitting": underfitting,
            "label_free": outcome.diagnostics,
            "adaptation_failed": outcome.failure_reason,
            "fallback": outcome.fallback,
        }
        splits = self._training_splits._replace(test=None)
        return Result(selected.model, source_only, metrics, selected.history, self.recipe, splits, self.run_directory)

    def fit_source_only(self) -> StageResult:
        """Train the model that sees no unlabelled target example, selecting its strong augmentations on the way."""
        if self.start_model and self._is_baseline_the_start_model:
            return StageResult(self.start_model.copy(), {"step": []})
        training, start_model = self.recipe.training, self.start_model
        splits = self._training_splits._replace(target=None)
        steps = max(1, round(self.recipe.source_only_share * self._count_steps()))
        decisions, selection_steps = None, 0
        if training.strong_augmentations:
            selection_steps = max(1, round(training.augmentation_selection.step_fraction * steps))
            start_model, decisions = self._select_augmentations(splits, selection_steps)
        recipe = self._make_source_only_recipe(max(1, steps - selection_steps))
        trained = self._fit_stage(
            SOURCE_ONLY_STAGE, recipe, splits, start_model, list_augmentations(decisions, kept=True)
        )
        return trained._replace(warm_start_steps=selection_steps, augmentation=decisions)

    def score(self, result: Result) -> Result:
        """Return `result` with the test accuracies and the disentanglement scores in its metrics."""
        log.info("Scoring")
        # A benchmark's test set stays as published.
        scored = scoring.select_test_images(self.splits, result.model.class_names, drop_overlap=not self.recipe.task)
        splits = self._training_splits._replace(test=self._decode_images(scored.test))
        metrics = result.metrics | {
            "target_accuracy": scoring.compute_accuracy(result.model, splits),
            "test_images_in_source": scored.overlap_count,
            "test_images_of_unknown_classes": scored.unknown_count,
            **scoring.measure_disentanglement(result.model, splits),
        }
        if result.source_only is not None:
            accuracy = scoring.compute_accuracy(result.source_only, splits)
            metrics["source_only"] = result.metrics["source_only"] | {"target_accuracy": accuracy}
        return dataclasses.replace(result, metrics=metrics, splits=splits)

    # Stages

    def _select_augmentations(self, splits: DataSplits, steps: int) -> tuple[Disentangler, Decisions]:
        """Train on most of the source with every strong augmentation, and test each one on the rest."""
        names, options = self.recipe.training.strong_augmentations, self.recipe.training.augmentation_selection
        training_rows, validation_rows = augmentation_selection.split_validation_rows(
            splits.source.required_labels(), options.validation_fraction, options.max_validation_images
        )
        weights = None if splits.sample_weight is None else splits.sample_weight[training_rows]
        subset = splits._replace(source=splits.source.take(training_rows), sample_weight=weights)
        recipe = self._make_source_only_recipe(steps)
        model = self._fit_stage(SELECTION_STAGE, recipe, subset, self.start_model, names).model
        decisions = augmentation_selection.select_augmentations(
            model, splits.source.take(validation_rows), names, options
        )
        log.info("Strong augmentations kept: %s.", ", ".join(list_augmentations(decisions, kept=True)) or "none")
        if dropped := describe_dropped(decisions):
            log.info("Strong augmentations dropped: %s.", dropped)
        return model, decisions

    def _fit_single_domain(self, baseline: StageResult | None) -> Outcome:
        target = self._training_splits.target
        trained = self._fit_last_stage(SINGLE_DOMAIN_STAGE, baseline, None)
        return Outcome(trained, None if target is None else evaluation.evidence(trained.model, target))

    def _fit_adapted(self, baseline: StageResult | None) -> Outcome:
        """Adapt to the target, and fall back on `baseline` if training diverges or the adaptation check fails."""
        target = self._training_splits.target
        # A benchmark without a warm start reports the method as published, however it ends.
        fallback = baseline if self.recipe.training.warm_start or not self.recipe.task else None
        try:
            trained = self._fit_last_stage(ADAPTATION_STAGE, baseline, target)
        except DivergedError as error:
            if fallback is None:
                raise
            return _fall_back(fallback, None, f"training diverged, since {error.cause}")

        models = [trained.model] if baseline is None else [trained.model, baseline.model]
        after, *before = label_free.predict_uncalibrated(target, *models)
        diagnostics = label_free.compare_predictions(trained.model.class_names, after, *before)
        reason = trained.skip_reason and f"self-training was skipped, because {trained.skip_reason}"
        if not trained.uses_closed_form_labels:
            if fallback and not reason:
                reason = adaptation_check.find_adaptation_failure(
                    before[0], after, self.recipe.training.adaptation_check
                )
        elif reason and not self._is_baseline_the_start_model:
            # The classifier that gave the pseudo-labels is stronger than the source-only network.
            log.warning("Adaptation was limited: %s. A linear classifier labelled the target instead.", reason)
            return Outcome(trained, diagnostics, reason, "safe_classifier")
        return _fall_back(fallback, diagnostics, reason) if fallback and reason else Outcome(trained, diagnostics)

    def _fit_last_stage(self, stage: Stage, baseline: StageResult | None, target: ImageSet | None) -> StageResult:
        training, start_model, warm_start_steps = self.recipe.training, self.start_model, 0
        if baseline is not None and training.warm_start:
            start_model, warm_start_steps = baseline.model, baseline.steps
        # Pseudo-labelling examples that no batch draws would waste time.
        max_target_size = max(training.min_target_sample, self._count_steps() * training.batch_size)
        if target is not None and len(target) > max_target_size:
            target = sample(target, max_target_size, self.recipe.seed)
        decisions = baseline.augmentation if baseline else None
        splits = self._training_splits._replace(target=target)
        trained = self._fit_stage(stage, self.recipe, splits, start_model, list_augmentations(decisions, kept=True))
        return trained._replace(warm_start_steps=warm_start_steps, augmentation=decisions)

    def _fit_stage(
        self,
        stage: Stage,
        recipe: Recipe,
        splits: DataSplits,
        start_model: Disentangler | None,
        strong_augmentations: Sequence[str],
    ) -> StageResult:
        if recipe.training.warm_start:
            recipe = recipe.but(seed=(recipe.seed + STAGE_SEED_OFFSET * stage.seed_index) % 2**31)
        model = self._create_model(recipe, start_model, strong_augmentations)
        pair = self._make_pair(splits, recipe.seed)
        if splits.source_kind == "model":
            pair = dataclasses.replace(pair, is_surrogate_source=True)
        callbacks = []
        if self.tensorboard_directory:
            callbacks.append(keras.callbacks.TensorBoard(self.tensorboard_directory / stage.label, write_graph=False))
        checkpoint = self.run_directory and self.run_directory / stage.checkpoint_name
        log.info("%s: %s steps", stage.label, f"{fitting.count_steps(recipe.training, pair):,}")
        progress = fitting.fit_model(model, pair, recipe.training, checkpoint, stage.label, callbacks)
        trained = StageResult(model.copy(), progress.history, progress.seconds, progress.steps)
        if isinstance(model, FeatureModel):
            trained = trained._replace(
                uses_closed_form_labels=model.uses_closed_form_labels, features=model.describe_features()
            )
        return trained._replace(skip_reason=model.skip_reason)

    # After training

    def _calibrate_models(self, model: Disentangler, source_only: Disentangler | None) -> dict[str, float] | None:
        """Calibrate both models on the run's data, and return the estimated accuracy of `model`."""
        pair = self._make_pair(self._training_splits, self.recipe.seed)
        options: dict[str, Any] = {"source_kind": self.splits.source_kind, "start": self.start_model}
        if (labelled := self._training_splits.labelled) is not None:
            options["random_label_mask"] = get_random_label_mask(labelled)
        if source_only is not None and source_only is not model and not self._is_baseline_the_start_model:
            source_only.calibrate(pair, **options)
        return model.calibrate(pair, source_only, **options)

    def _check_underfitting(self, model: Disentangler) -> tuple[float | None, str | None]:
        if self.splits.source_kind != "labelled":
            return None, None
        source = self._training_splits.source.with_classes(model.class_names)
        examples = source.take(sample_stratified(source.required_labels(), MAX_SOURCE_EXAMPLES_SCORED))
        predictions = model.traits(examples, "source")[2].argmax(1)
        accuracy, reason = adaptation_check.find_underfitting(
            examples.required_labels(), predictions, model.class_names, self.recipe.training.underfitting_check
        )
        if reason:
            log.warning("The model underfits: %s. Check the labels, or try more --steps or another --method.", reason)
        return accuracy, reason

    # Models and data

    @property
    def _adapts(self) -> bool:
        return self.splits.target is not None and self.recipe.model["use_target"]

    @property
    def _is_baseline_the_start_model(self) -> bool:
        """A source-free run without labels has nothing to train a source-only model on, or to recalibrate it with."""
        return self.splits.source_kind == "model" and self.splits.labelled is None

    @functools.cached_property
    def _training_splits(self) -> DataSplits:
        """`splits`, decoded once for all stages, with `labelled` as features if the source holds a backbone's."""
        source, target, _, labelled = self.splits[:4]
        if labelled is not None and source.extracted_by:
            labelled = self._extract_features(labelled, source.extracted_by)
        decoded = {"source": source, "target": target, "labelled": labelled}
        return self.splits._replace(**{role: self._decode_images(images) for role, images in decoded.items()})

    @functools.cached_property
    def _augmentation_check(self) -> Decisions | None:
        training, source = self.recipe.training, self._training_splits.source
        if not training.checked_augmentations or source.holds_features:
            return None
        log.info("Checking the augmentations")
        decisions = augmentation_check.check_augmentations(
            source, self.recipe.model, training.checked_augmentations, training.augmentation_check
        )
        if dropped := describe_dropped(decisions):
            log.info("Augmentations dropped, because they erase a class: %s.", dropped)
        return decisions

    def _decode_images(self, images: ImageSet | None) -> Any:
        size = get_model_class(self.recipe.method).settings_type.of(self.recipe.model).pixel_size
        return images.decoded(size) if images is not None and size else images

    def _extract_features(self, images: ImageSet, backbone: str) -> ImageSet:
        features = data.as_image_set(Backbone(backbone, None).extract_features(images))
        return dataclasses.replace(
            features, labels=images.labels, class_names=images.class_names, factors=images.factors
        )

    def _make_pair(self, splits: DataSplits, seed: int) -> Pair:
        training = self.recipe.training
        return pair_with_labelled(
            splits.labelled,
            splits.source,
            splits.target,
            training.batch_size,
            seed,
            labelled_weight=training.labelled_weight,
            sample_weight=splits.sample_weight,
        )

    def _count_steps(self) -> int:
        training = self.recipe.training
        return fitting.count_steps(training, data.pair(self.splits.source, None, training.batch_size))

    def _make_source_only_recipe(self, steps: int) -> Recipe:
        return self.recipe.but(ablation="source-only", training={"steps": steps})

    def _create_model(
        self, recipe: Recipe, start_model: Disentangler | None, strong_augmentations: Sequence[str]
    ) -> Disentangler:
        dropped = list_augmentations(self._augmentation_check, kept=False)
        settings = augmentation_check.disable_augmentations(recipe.model, dropped)
        for name, probability in recipe.training.augmentation_selection.get_probabilities(strong_augmentations).items():
            # A probability in the model's own settings takes precedence.
            settings = merge(settings, {"augment": {name: settings["augment"][name] or probability}})
        with self.model_scope():
            if start_model is not None:
                resolved = start_model.settings_type.resolve(recipe.preset, recipe.ablation, **settings)
                return start_model.copy(resolved, recipe.seed)
            if self.backbone_network is not None:
                settings["backbone"] = copy.deepcopy(self.backbone_network)
            model_class = get_model_class(recipe.method)
            return model_class(preset=recipe.preset, ablation=recipe.ablation, seed=recipe.seed, **settings)


def _fall_back(baseline: StageResult, diagnostics: dict[str, Any] | None, reason: str) -> Outcome:
    log.warning("Adaptation failed: %s. The source-only model is kept instead.", reason)
    return Outcome(baseline, diagnostics, reason, "source_only")
