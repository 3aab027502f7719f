"""Encoding labels as class indices, and normalising, validating and matching class names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from keras_disent.errors import UserError

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]\d\d)?")
MISSING_NUMBER = re.compile(r"nan|inf|#?n/a|#.+[!?]", re.I)  # as NumPy and spreadsheets write it
LIST_CLASSES_HINT = "list the classes with --classes (in Python, classes=)"
NON_LATIN_WORD = re.compile(rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2,}(?![A-Za-z\x80-\xff])|[\x80-\xff]{4}")
"""Windows-1252 text has accented letters among ASCII ones. Words of only high bytes are in another code page."""


def encode_labels(labels: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Encode labels as int32 class indices, and return them with the class names.

    `labels` holds integers, strings or one-hot rows, flat or as a column. Strings are normalised to Unicode NFC and
    otherwise unchanged. Names are sorted, numerically if all are numbers. Every one-hot column is a class.
    """
    try:
        values = np.asarray(labels)
        if values.dtype.kind == "U" and not isinstance(labels, np.ndarray):
            values = np.asarray(labels, object)  # or a NaN among strings would become the class "nan"
    except ValueError as error:
        raise UserError("Labels must be one class for each image, but their rows differ in length.") from error
    if values.ndim == 2:
        if values.shape[1] != 1:
            return _decode_one_hot(values), tuple(map(str, range(values.shape[1])))
        values = values[:, 0]
    if values.ndim != 1:
        raise UserError(f"Labels must have shape (n,), (n, 1) or one-hot (n, classes), not {values.shape}.")
    names = [_to_class_name(value, row) for row, value in enumerate(values.tolist())]
    class_names = tuple(sorted(set(names)))
    if is_all_numeric(class_names):
        class_names = tuple(sorted(class_names, key=float))
    class_indices = {name: index for index, name in enumerate(class_names)}
    return np.array([class_indices[name] for name in names], np.int32), class_names


def check_classes(labels: Iterable[str], known: Sequence[str] = ()) -> None:
    """Reject spelling variants of one class, and missing-value markers such as -1, unless they are in `known`."""
    names = sorted(set(labels))
    keys = set(map(get_class_key, names))
    if is_all_numeric(names) and any("." in key for key in keys):  # regression targets
        return
    spellings = defaultdict(list)
    for name, column in zip(names, match_classes(names, known), strict=True):
        if column < 0:
            spellings[get_class_key(name.rstrip("."))].append(name)
    if variants := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        raise UserError(
            f"some labels differ only in spelling: {'; '.join(variants[:10])}. "
            f"Spell each class one way, or {LIST_CLASSES_HINT}."
        )
    markers = ["-1"] if "-2" not in keys and keys != {"-1", "1"} else []
    if is_all_numeric(key for key in keys if not MISSING_NUMBER.fullmatch(key)):
        markers += filter(MISSING_NUMBER.fullmatch, sorted(keys))
    if unlabelled := [spellings[marker][0] for marker in markers if marker in spellings]:
        raise UserError(
            f"some labels are {format_list(unlabelled)}, which usually means unlabelled. Leave those examples out "
            f"or make them the target. If it is a class, {LIST_CLASSES_HINT}."
        )


def validate_labels(labels: Any, known: Sequence[str] = ()) -> Any:
    """Run `check_classes` on `labels`, in any form that `encode_labels` takes, and return them unchanged."""
    check_classes(encode_labels(labels)[1], known)
    return labels


def parse_class_list(classes: Iterable[Any]) -> tuple[str, ...]:
    """Normalise a user's class names, and reject duplicates."""
    names = tuple(map(normalize_class_name, classes))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"The list of classes holds {format_list(repeated)} more than once.")
    return names


def normalize_class_name(name: Any) -> str:
    """`name` as text in Unicode NFC. Every class name passes through here, since tokenizers treat NFD differently."""
    if not isinstance(name, bytes) and str(name).isascii():
        return str(name)
    data = name if isinstance(name, bytes) else str(name).encode(errors="surrogateescape")
    try:
        return unicodedata.normalize("NFC", decode_text(data))
    except UnicodeError:
        raise UserError(f"the encoding of the class name {data!r} is not UTF-8. Rename it.") from None


def decode_text(data: bytes) -> str:
    """Decode UTF-8, or else Windows-1252. Text in another code page raises a UnicodeError instead of being garbled."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        if NON_LATIN_WORD.search(data):
            raise
        return data.decode("cp1252")


def is_all_numeric(names: Iterable[str]) -> bool:
    return all(NUMBER.fullmatch(name) for name in names)


def get_class_key(name: str) -> str:
    """The matching key of a class name: equal for `Back Pack`, `back_pack` and `back-pack`, or `1`, `01` and `1.0`."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    if NUMBER.fullmatch(name) and (whole := Decimal(name).to_integral_value()) == Decimal(name):
        return f"{whole:zf}"
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "_", name)


def normalize_identifier(name: str) -> str:
    """Reduce a column or directory name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", name.lower())


def match_classes(names: Sequence[str], known: Sequence[str], listed: bool = False) -> np.ndarray:
    """For each name, its index in `known`, or -1. The exact spelling wins, so `a` and `A` can be two classes.

    If a user `listed` the known classes, integers that match none of them are indices into that list.
    """
    index_by_name = {name: index for index, name in enumerate(known)}
    index_by_key: dict[str, int] = {}
    for index, name in enumerate(known):
        index_by_key[get_class_key(name)] = -1 if get_class_key(name) in index_by_key else index
    columns = np.array([index_by_name.get(name, index_by_key.get(get_class_key(name), -1)) for name in names], np.int32)
    if listed and (columns < 0).all():
        indices = match_classes(names, list(map(str, range(len(known)))))
        return indices if (indices >= 0).all() else columns
    return columns


def format_list(names: Sequence[str], max_count: int = 10) -> str:
    """Quote up to `max_count` names for a message, and count the rest."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix


def _decode_one_hot(rows: np.ndarray) -> np.ndarray:
    if rows.dtype.kind not in "buif" or not (((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise UserError(f"Labels of shape {rows.shape} must be one-hot: a single 1 in each row, and 0 elsewhere.")
    return rows.argmax(axis=1).astype(np.int32)


def _to_class_name(value: Any, row: int) -> str:
    # NaN differs from itself, and pandas's NA answers every comparison with NA.
    if value is None or str(value == value) != "True" or value in ("", b""):
        raise UserError(f"The label of row {row} (counting from 0) is missing.")
    if isinstance(value, float | np.floating) and not value.is_integer():
        raise UserError(f"Label {row} (counting from 0) is {value}, but a class is an integer or a string.")
    return normalize_class_name(int(value) if isinstance(value, int | float | np.floating) else value)
