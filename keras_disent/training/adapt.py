"""`kd.adapt`: unsupervised domain adaptation in one call."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_disent.training.result import Result
from keras_disent.training.trainer import Trainer


def adapt(
    source: Any = None,
    target: Any = None,
    *,
    labelled: Any = None,
    test: Any = None,
    classes: str | Path | Sequence[Any] | None = None,
    method: str | type | None = None,
    seed: int = 0,
    start_from: Any = None,
    backbone: Any = None,
    preset: str = "compact",
    ablation: str | None = None,
    steps: int | None = None,
    changes: Mapping[str, Any] | None = None,
    skip_damaged: bool = False,
) -> Result:
    """Train a source-only model and an adapted model, and return both with their metrics.

    Args:
        source: Labelled images or features, in any form that `kd.data.as_image_set` takes, or a list of such sets.
            With None, `start_from` adapts source-free, or `classes` gives a zero-shot classifier to adapt.
        target: The examples to adapt to, or a list of such sets, one for each site. Their labels are never read.
            None trains a plain classifier.
        labelled: Labelled examples of the target domain to train on, such as the CSV of `keras-disent suggest`,
            or a list of such sets. Where two sets label one example, the later set wins.
        test: Labelled examples of the target domain, which are scored after training.
        classes: The class names in order, as for `kd.data.read`.
        method: A method's name, or a registered `Disentangler` subclass. None selects it from the data.
        seed: The seed of the initial weights and of all randomness in training.
        start_from: A model to fine-tune, or anything that `kd.zoo.load` takes.
        backbone: A backbone's name, a Keras model, or a `.keras` file. A Keras model is copied, never modified.
        preset: `"compact"`, `"zoo"`, `"large"` or `"paper"`.
        ablation: The name of one of the method's ablations.
        steps: The number of training steps. None keeps the recipe's.
        changes: Recipe overrides, as in `{"model": {"style_units": 8}, "training": {"batch_size": 32}}`.
        skip_damaged: Skip corrupt images instead of raising `UserError`.
    """
    trainer = Trainer.from_data(
        source,
        target,
        labelled=labelled,
        test=test,
        classes=classes,
        skip_damaged=skip_damaged,
        method=method,
        start_from=start_from,
        preset=preset,
        ablation=ablation,
        backbone=backbone,
        seed=seed,
        steps=steps,
        changes=changes,
    )
    return trainer.score(trainer.fit())
