"""Exceptions for invalid input, which the command line prints without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Invalid input. The message names the file or value and the cause."""


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a `name` that is not in `known`. It lists the closest matches, or all names if none is close."""
    known = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), known, n=3, cutoff=0.5)
    return UserError(f"Unknown {kind} {name!r}. {'Nearest' if nearest else 'Known'}: {', '.join(nearest or known)}.")


class OutOfMemoryError(UserError, MemoryError):
    """A valid image that does not fit in memory. It is never skipped as corrupt."""

    def __init__(self, name: str) -> None:
        super().__init__(f"Ran out of memory while reading {name}. Free some memory, or use smaller images.")


class NewerFormatError(UserError):
    """A valid file whose format version is newer than this release reads."""


def check_format_version(version: int, max_version: int, display_name: str) -> None:
    if version > max_version:
        raise NewerFormatError(
            f"{display_name} has format version {version}; this keras-disent reads up to {max_version}. Upgrade it."
        )
