"""A recipe: everything that determines a run, merged from the task's file, the preset and the user's changes."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pydantic
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from keras_disent.errors import UserError, make_unknown_name_error
from keras_disent.models.base import Disentangler
from keras_disent.models.registry import get_model_class
from keras_disent.models.settings import SCALED_PRESETS
from keras_disent.options import Options, merge
from keras_disent.training.adaptation_check import AdaptationCheck, UnderfittingCheck
from keras_disent.training.augmentation_check import AugmentationCheck, CheckedAugmentation
from keras_disent.training.augmentation_selection import AugmentationSelection
from keras_disent.training.data_arguments import IN_MEMORY, list_sets

PRESETS = ("compact", *SCALED_PRESETS, "paper")


class Training(Options):
    """The optimizer, the length of a run, its stages and its checks."""

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    """Passes over the source, where `steps` is not given."""
    batch_size: int = pydantic.Field(default=64, ge=2)
    optimizer: Literal["adamw", "adam", "muon", "sgd"] = "adamw"
    """`adam` adds `weight_decay` times the weight to the gradient, as an L2 penalty. The others decouple it."""
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.0
    momentum: NonNegativeFloat = 0.9
    """The momentum of SGD or Muon, or Adam's β₁."""
    schedule: Literal["cosine", "drop", "constant"] = "cosine"
    """`cosine` warms up over a tenth of the run and decays to 0; `drop` divides by ten after 60% of it."""
    precision: Literal["auto", "float32", "mixed"] = "auto"
    """`mixed` trains the large layers in bfloat16. `auto` does so on a GPU that has it. Weights stay float32."""
    warm_start: bool = False
    """Train a source-only model first, and start adaptation from its weights."""
    labelled_weight: PositiveFloat = 5.0
    """A labelled target example is drawn this many times as often as a source example, or more often if all of them
    together would otherwise weigh less than the source divided by this."""
    min_target_sample: PositiveInt = 75_000
    """A larger target is sampled down to this many examples, or to as many as the steps draw if that is more."""
    max_small_image_side: PositiveInt = 64
    """With no method given, images whose median shorter side is at most this get DiCyR, and others DSR."""
    fine_tuning_step_fraction: PositiveFloat = 1 / 3
    """With `--from` and a source, the default `steps` are multiplied by this."""
    strong_augmentations: tuple[Literal["colour", "polarity", "texture"], ...] = ()
    """The source-only model starts with these, and continues with those that `augmentation_selection` keeps."""
    checked_augmentations: tuple[CheckedAugmentation, ...] = ()
    """Options of the model's `augment` and `strong_augment` that are set to 0 if `augmentation_check` finds that
    they erase a class. On your own data, the default is every enabled one that you did not set yourself."""
    augmentation_selection: AugmentationSelection = AugmentationSelection()
    augmentation_check: AugmentationCheck = AugmentationCheck()
    adaptation_check: AdaptationCheck = AdaptationCheck()
    underfitting_check: UnderfittingCheck = UnderfittingCheck()


class Data(Options):
    """The location of each set: `name:split` for a task, and DATA otherwise. A list holds several sets."""

    source: str | list[str] | None
    """None in a zero-shot or source-free run."""
    target: str | list[str] | None = None
    test: str | None = None
    labelled: str | list[str] | None = None

    @property
    def can_be_read_again(self) -> bool:
        """Whether the source, the target and the test set all have a location. A run stores its labels itself."""
        return IN_MEMORY not in (*list_sets(self.source), *list_sets(self.target), self.test)


class Recipe(Options):
    """Everything that determines one run. `model` holds changes to the method's preset."""

    task: str | None = None
    pair: str | None = None
    method: str
    preset: str = "compact"
    ablation: str | None = None
    seed: int = pydantic.Field(default=0, ge=0, lt=2**31)
    source_only_share: PositiveFloat = 1.0
    """The source-only model's steps, as a multiple of `training.steps`."""
    data: Data
    training: Training = Training()
    model: dict[str, Any] = pydantic.Field(default_factory=dict)

    def resolved(self, start: Disentangler | None = None) -> "Recipe":
        """Return a copy in which `model` lists every setting. The architecture is that of any `start` model."""
        settings_type = get_model_class(self.method).settings_type
        architecture = {} if start is None else start.settings.model_dump(include=set(settings_type.architecture))
        settings = settings_type.resolve(self.preset, self.ablation, **self.model | architecture)
        if names := self.training.strong_augmentations:
            # Raises before any training if the model cannot take these augmentations.
            settings.but(augment=self.training.augmentation_selection.get_probabilities(names))
        return self.but(model=settings.model_dump(mode="json"))


def get_default_recipe(method: str, preset: str = "compact", small_images: bool = False, **changes: Any) -> Recipe:
    """Return a method's recipe for a user's own data, with `changes` applied."""
    defaults = get_model_class(method).settings_type.defaults
    small_image_changes = defaults.get("small_images", {}) if small_images else {}
    base = {"method": method, "preset": preset} | get_preset(defaults, method, preset)
    return Recipe.of(base, small_image_changes or get_fine_tuning_changes(defaults, changes), changes)


def get_fine_tuning_changes(content: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `fine_tune` table of a recipe file's `content` if `changes` enable fine-tuning."""
    return content.get("fine_tune", {}) if changes.get("model", {}).get("fine_tune") else {}


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse TOML assignments such as `model.weights.cycle=0.2` into one nested mapping."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        try:
            change = tomllib.loads(assignment)
        except tomllib.TOMLDecodeError:
            raise UserError(
                f"Cannot read --set {assignment}. Write it as TOML: "
                "training.batch_size=32, or 'model.network=\"table6\"'."
            ) from None
        for group in change.keys() - {"model", "training"}:
            raise UserError(f"--set changes options under model or training, such as model.{group}, not {group}.")
        changes = merge(changes, change)
    return changes


def get_preset(content: Mapping[str, Any], method: str, preset: str) -> dict[str, Any]:
    """Return a preset of a recipe file. `zoo` and `large` are `compact`, changed by the method, then by the file."""
    if preset in SCALED_PRESETS:
        settings_type = get_model_class(method).settings_type
        scaled = (
            {"model": getattr(settings_type, preset)},
            settings_type.defaults.get(preset, {}),
            content.get(preset, {}),
        )
        return merge(get_preset(content, method, "compact"), *scaled)
    if preset not in content or preset not in PRESETS:
        raise make_unknown_name_error("preset", preset, content.keys() & PRESETS | {*SCALED_PRESETS})
    return content[preset]
