"""Batches from a labelled source and an unlabelled target of unequal sizes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_disent import data
from keras_disent.data.image_set import ImageSet
from keras_disent.data.joining import assign_intensity_ranges, join_image_sets
from keras_disent.errors import UserError

LABELLED_SAMPLE_WEIGHT = 5
"""The default of `labelled_weight` in `pair_with_labelled`."""


@dataclass(frozen=True)
class Pair:
    """The training data for `fit`, as `pair` returns it. Neither set holds labels: the source's are in `labels`."""

    source: ImageSet
    labels: Any
    class_names: tuple[str, ...] | None
    """The classes that `labels` index, or None if the labels are not yet encoded."""
    target: ImageSet | None
    batch_size: int
    seed: int
    weights: np.ndarray | None = None
    """Each source example's relative sampling weight."""
    labelled_target_count: int = 0
    """The number of examples at the end of `source` that are labelled examples from the target domain."""
    is_surrogate_source: bool = False
    """Whether `source` is a surrogate: target examples with pseudo-labels, in place of the real source."""

    def __len__(self) -> int:
        """The steps in an epoch, which is one pass over the source."""
        example_count = len(self.source) if self.weights is None else np.count_nonzero(self.weights)
        return math.ceil(example_count / self.batch_size)

    def batches(self, columns: dict[str, dict[str, np.ndarray]]) -> Callable[[int], dict[str, Any]]:
        """Make a function from a step to its batch of `columns[domain][name]`. It is stateless, so runs can resume."""
        samplers = [
            _make_row_sampler(
                len(arrays["inputs"]), self.batch_size, (self.seed, stream), None if stream else self.weights
            )
            for stream, arrays in enumerate(columns.values())
        ]

        def get_batch(step: int) -> dict[str, Any]:
            row_indices = [sample_rows(step) for sample_rows in samplers]
            return {
                domain: {name: np.asarray(array[rows]) for name, array in arrays.items()}
                for (domain, arrays), rows in zip(columns.items(), row_indices, strict=True)
            }

        return get_batch


def pair(source: Any, target: Any = None, batch_size: int = 64, seed: int = 0) -> Pair:
    """Pair two domains for `model.fit`. Every batch is full, and every example is used over time.

    Args:
        source: Labelled examples: `(images, labels)`, `(features, labels)`, or anything `as_image_set` takes.
        target: Examples to adapt to, in the same forms. Any labels are dropped. None trains on one domain.
        batch_size: Examples per step from each domain.
        seed: The random seed of the example order.
    """
    if batch_size < 2:
        raise UserError(f"A batch needs at least 2 examples, not {batch_size}: images exchange styles within it.")
    if _has_labels(source):
        examples, labels, class_names = to_image_set_without_labels(source), source[1], None
    else:
        examples = data.as_image_set(source, labelled=True)
        labels, class_names = examples.labels, examples.class_names
    if len(labels) != len(examples):
        raise UserError(f"The source has {len(examples)} examples but {len(labels)} labels.")
    target = None if target is None else data.as_image_set(target, labelled=False)
    examples, target = assign_intensity_ranges(examples, target)
    return Pair(examples.without_labels(), labels, class_names, target, batch_size, seed)


def pair_with_labelled(
    labelled: ImageSet | None,
    source: ImageSet,
    target: Any = None,
    batch_size: int = 64,
    seed: int = 0,
    *,
    labelled_weight: float = LABELLED_SAMPLE_WEIGHT,
    sample_weight: Any = None,
) -> Pair:
    """As `pair`, with `labelled` target-domain examples appended to the source and sampled more often.

    Args:
        labelled: Labelled examples from the target domain, or None.
        labelled_weight: The minimum sampling weight of each. Together they weigh at least `len(source)` over this.
        sample_weight: `(len(source),)`: the source's sampling weights, which are scaled to a mean of 1.
    """
    weights = None if sample_weight is None else _normalize_weights(sample_weight, len(source))
    if labelled is None:
        return replace(pair(source, target, batch_size, seed), weights=weights)
    weight = max(labelled_weight, len(source) / (labelled_weight * len(labelled)))
    weights = np.concatenate([np.ones(len(source)) if weights is None else weights, np.full(len(labelled), weight)])
    joined = pair(join_image_sets([source, labelled]), target, batch_size, seed)
    return replace(joined, weights=weights, labelled_target_count=len(labelled))


def _normalize_weights(sample_weight: Any, count: int) -> np.ndarray:
    weights = np.asarray(sample_weight, float)
    if weights.shape != (count,):
        raise UserError(f"sample_weight must have shape ({count},), one for each source example, not {weights.shape}.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise UserError("sample_weight must be finite and non-negative, and not all zero.")
    return weights / weights.mean()


def to_image_set_without_labels(examples: Any) -> ImageSet:
    """As `as_image_set`, but the labels of `(images, labels)` are dropped: they may be regression targets."""
    return data.as_image_set(examples[0] if _has_labels(examples) else examples)


def _has_labels(examples: Any) -> bool:
    return isinstance(examples, tuple) and len(examples) == 2


def _make_row_sampler(
    total: int, batch_size: int, seed: tuple[int, int], weights: np.ndarray | None
) -> Callable[[int], np.ndarray]:
    """Make a function from a step to its row indices. Batches are consecutive slices of one shuffle for each epoch."""
    count = total if weights is None else int(np.count_nonzero(weights))

    @functools.lru_cache(2)
    def shuffle_epoch(epoch: int) -> np.ndarray:
        random = np.random.default_rng((*seed, epoch))
        order = random.permutation(total)
        if weights is None:
            return order
        # Systematic resampling: each row appears within 1 of its expected number of times.
        ends = np.cumsum(weights[order]) * count / weights.sum()
        return random.permutation(order[np.searchsorted(ends, np.arange(count) + random.uniform(0.001, 0.999))])

    def sample_rows(step: int) -> np.ndarray:
        start, stop = step * batch_size, (step + 1) * batch_size
        epochs = range(start // count, (stop - 1) // count + 1)
        return np.concatenate(
            [shuffle_epoch(epoch)[max(0, start - epoch * count) : stop - epoch * count] for epoch in epochs]
        )

    return sample_rows
