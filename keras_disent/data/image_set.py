"""ImageSet: the dataset type for images or feature matrices, with optional labels."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from keras_disent.data.labels import encode_labels, format_list, match_classes, normalize_class_name
from keras_disent.data.progress import show_progress
from keras_disent.data.storage.cache import MAX_BYTES_IN_MEMORY, create_pixel_array, fill_from_cache
from keras_disent.data.storage.intensity import align_intensity_range
from keras_disent.data.storage.matrices import MatrixStore
from keras_disent.data.storage.pixels import to_rgb
from keras_disent.data.storage.stores import PIXELS_VERSION, VALUES_PER_CHUNK, ArrayStore, DecodedStore, Store
from keras_disent.errors import UserError

MIN_CACHED_IMAGES = 256  # a smaller set decodes too quickly to be worth cache space


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """An immutable set of images, decoded on demand, with optional labels.

    `read`, `load` and `as_image_set` create one. A set made from a matrix holds one row of features for each example.

    Attributes:
        name: The set's display name in messages.
        labels: int32 indices into `class_names`, or None.
        class_names: One string for each class, in Unicode NFC.
        factors: Other labelled factors of variation, each with one value for each image.
        extracted_by: The backbone that extracted its features, if this library extracted them.
    """

    name: str
    _store: Store
    _rows: np.ndarray
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] = ()
    factors: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    extracted_by: str = ""
    _label_error: str = ""

    @classmethod
    def of(cls, store: Store) -> "ImageSet":
        """Create an unlabelled set from every image in `store`."""
        if not len(store):
            raise UserError(f"{store.name} holds no images.")
        return cls(store.name, store, np.arange(len(store)))

    def __post_init__(self) -> None:
        for kind, values in [("labels", self.labels), *self.factors.items()]:
            if values is not None and len(values) != len(self):
                raise UserError(f"{self.name} has {len(self):,} {self.unit}s but {len(values):,} {kind}.")

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        classes = "unlabelled" if self.labels is None else f"{len(self.class_names)} classes"
        return f"<ImageSet {self.name}: {len(self):,} {self.unit}s, {classes}>"

    @property
    def holds_features(self) -> bool:
        """Whether the set is a feature matrix."""
        return isinstance(self._store, MatrixStore)

    @property
    def holds_own_features(self) -> bool:
        """Whether the set is a feature matrix that the user supplied, so that a model of it needs no backbone."""
        return self.holds_features and not self.extracted_by

    @property
    def unit(self) -> str:
        """The word for one example in messages: `image` or `row`."""
        return "row" if self.holds_features else "image"

    @property
    def columns(self) -> tuple[str, ...]:
        """The feature names, if the matrix came from a DataFrame."""
        return self._store.columns

    def matrix(self, columns: Sequence[str] = ()) -> np.ndarray:
        """Get the feature matrix: float32, `(n, width)`. Named features are selected and ordered by `columns`."""
        return self._store.get_features(self._rows, columns)

    @cached_property
    def paths(self) -> Sequence[str]:
        """Each image's file path, or `name#row` if it has none."""
        return tuple(map(self._store.get_path, self._rows.tolist()))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 hash of the images' content and order, independent of labels and file names."""
        checksum = hashlib.sha256()
        for index in range(len(self)):
            checksum.update(self.digest(index).encode())
        return checksum.hexdigest()

    def digest(self, index: int) -> str:
        """Compute the SHA-256 hash of one image's content, which is the same in any set and under any file name."""
        return self._store.compute_digest(int(self._rows[index]))

    def image(self, index: int) -> np.ndarray:
        """Decode one image at its original size: uint8, `(height, width, 3)`."""
        return np.array(to_rgb(self._store.get_image(int(self._rows[index]))))

    def batches(self, size: int, batch_size: int) -> Iterator[np.ndarray]:
        """Iterate over the images in order, resized to a square: uint8, `(at most batch_size, size, size, 3)`."""
        for start in range(0, len(self), batch_size):
            yield self._store.get_batch(self._rows[start : start + batch_size], size)

    def pixels(self, size: int) -> np.ndarray:
        """Decode every image: read-only uint8, `(n, size, size, 3)`. A large result is memory-mapped."""
        shape = (len(self), size, size, 3)
        store = self._store
        if np.array_equal(self._rows, np.arange(len(store))):
            if isinstance(store, ArrayStore) and (store.array.shape, store.array.dtype) == (shape, np.uint8):
                return np.broadcast_to(store.array, shape)  # a read-only view
            if isinstance(store, DecodedStore) and store.pixels.shape == shape:
                return store.pixels
        use_cache = store.is_encoded and len(self) >= MIN_CACHED_IMAGES
        if not use_cache and math.prod(shape) <= MAX_BYTES_IN_MEMORY:
            return np.broadcast_to(store.get_batch(self._rows, size), shape)
        batch_size = max(1, min(MIN_CACHED_IMAGES, VALUES_PER_CHUNK // math.prod(shape[1:])))

        def decode_rows(rows: list[int]) -> Iterable[np.ndarray]:
            batches = self.take(rows).batches(size, batch_size)
            return show_progress(batches, f"Decoding {self.name}", math.ceil(len(rows) / batch_size), "batch")

        pixels = fill_from_cache(create_pixel_array(shape), self.keys("pixels") if use_cache else None, decode_rows)
        return np.broadcast_to(pixels, shape)

    def keys(self, kind: str) -> Iterator[str]:
        """Get each image's cache key for one `kind` of result, such as its pixels or a backbone's features."""
        for index, row in enumerate(self._rows.tolist()):
            yield f"{kind} {PIXELS_VERSION} {self.digest(index)}{self._store.get_scaling_key(row)}"

    def decoded(self, size: int) -> "ImageSet":
        """Decode the images once at `size`. The returned set and its subsets reuse those pixels."""
        if not self._store.is_encoded:
            return self
        store = DecodedStore(self._store, self._rows, self.pixels(size))
        return dataclasses.replace(self, _store=store, _rows=np.arange(len(self)))

    @property
    def intensity_range(self) -> tuple[float, float] | None:
        """The sample values `(black, white)` that map to 0 and 255 in its images of more than 8 bits.

        Until it is fixed, it is fitted to all such images that were read together, and is None if there are none.
        """
        return self._store.intensity_range

    def with_default_intensity_range(self, intensity_range: Sequence[float] | None) -> "ImageSet":
        """Fix the intensity range at `(black, white)`, unless it is already fixed. None scales each image separately.

        A model applies its saved range this way, so a range that you fix first takes precedence.
        """
        bounds = None
        if intensity_range is not None:
            if len(intensity_range) != 2 or not -math.inf < intensity_range[0] < intensity_range[1] < math.inf:
                raise UserError(f"intensity_range must be (black, white) with black < white, not {intensity_range}.")
            bounds = float(intensity_range[0]), float(intensity_range[1])
        store = self._store.with_default_intensity_range(bounds)
        return self if store is self._store else dataclasses.replace(self, _store=store)

    def with_fitted_intensity_range(self, reference: tuple[float, float] | None = None) -> "ImageSet":
        """Fix the intensity range at the fitted one, or at another set's `reference` if that suits these images."""
        fitted = self.intensity_range
        return self.with_default_intensity_range(
            align_intensity_range(fitted, reference) if fitted and reference else fitted
        )

    def take(self, indices: Any) -> "ImageSet":
        """Select the images at `indices` (integers, a boolean mask or a slice), with their labels and factors."""
        if not isinstance(indices, slice):
            indices = np.asarray(indices, None if len(indices) else np.intp)
        return dataclasses.replace(
            self,
            _rows=self._rows[indices],
            labels=None if self.labels is None else self.labels[indices],
            factors={name: values[indices] for name, values in self.factors.items()},
        )

    def in_content_order(self) -> "ImageSet":
        """Sort the images by their digests, so that the order reveals nothing about file names or classes."""
        keys = np.fromiter((int(self.digest(index)[:16], 16) for index in range(len(self))), np.uint64, len(self))
        return self.take(keys.argsort(kind="stable"))

    def without_labels(self) -> "ImageSet":
        """Remove the labels, class names and factors."""
        return dataclasses.replace(self, labels=None, class_names=(), factors={})

    def required_labels(self, remedy: str = "") -> np.ndarray:
        """Get the labels, or raise a UserError that says why there are none and suggests `remedy`."""
        if self.labels is None:
            raise UserError(f"{self.name} {self._label_error or f'has no labels. {remedy}'}".rstrip())
        return self.labels

    def with_labels(self, labels: Any) -> "ImageSet":
        """Replace the labels. `labels` may have any form that `encode_labels` takes."""
        return self.labelled_by(lambda: labels, labelled=True)

    def labelled_by(
        self, read_labels: Callable[[], Any], labelled: bool | None, declared: Sequence[str] = ()
    ) -> "ImageSet":
        """Attach the labels that `read_labels` returns.

        Args:
            read_labels: Returns one label for each image, or raises a UserError.
            labelled: False never calls `read_labels`, True propagates its error, and None defers that error.
            declared: The classes that the data declare. They keep their order, even those that no image has.
        """
        if labelled is False:
            return self
        try:
            labels, class_names = encode_labels(read_labels())
            declared = list(dict.fromkeys(map(normalize_class_name, declared)))
        except UserError as error:
            return self.after_label_fault(error, labelled)
        images = dataclasses.replace(self, labels=labels, class_names=class_names)
        return images.with_classes(declared) if set(declared) >= set(class_names) else images

    def after_label_fault(self, error: UserError, labelled: bool | None) -> "ImageSet":
        """Handle an `error` in reading the labels: raise it if `labelled`, or else defer it to `required_labels`."""
        if labelled:
            raise UserError(f"{self.name}: {error}") from None
        return dataclasses.replace(self, _label_error=f"has no labels: {error}")

    def with_factors(self, **factors: Any) -> "ImageSet":
        """Add labelled factors, each with one value for each image."""
        arrays = {name: np.asarray(values) for name, values in factors.items()}
        return dataclasses.replace(self, factors={**self.factors, **arrays})

    def with_name(self, name: str) -> "ImageSet":
        """Replace the display name."""
        return dataclasses.replace(self, name=name)

    def with_classes(self, class_names: Sequence[str], listed: bool = False) -> "ImageSet":
        """Re-encode the labels as indices into `class_names`. Classes are matched by name.

        With `listed`, integer labels that match no class name are read as indices into `class_names`.
        """
        labels = self.required_labels()
        known = tuple(map(normalize_class_name, class_names))
        class_indices = match_classes(self.class_names, known, listed)
        if unknown := [self.class_names[label] for label in np.unique(labels) if class_indices[label] < 0]:
            raise UserError(
                f"{self.name} has {'a class' if len(unknown) == 1 else 'classes'} that the model, source or list "
                f"lacks: {format_list(unknown)}. Known classes: {format_list(known)}."
            )
        return dataclasses.replace(self, labels=class_indices[labels], class_names=known)

    def damaged(self) -> dict[int, str]:
        """Find the corrupt images: the error message of each one that cannot be decoded, by index."""
        errors = {}
        for index in show_progress(range(len(self)), f"Checking {self.name}"):
            try:
                self._store.check_image(int(self._rows[index]))
            except MemoryError:
                raise
            except UserError as error:
                errors[index] = str(error)
        return errors
