"""Overwrite protection: an output replaces only an earlier output of its own format."""

import re
from pathlib import Path
from typing import NamedTuple

from keras_disent.errors import UserError

MAX_SIGNATURE_BYTES = 2**16


class OutputFormat(NamedTuple):
    """A kind of output file. `signature` is a regular expression that is searched for in the file's first 64 kB."""

    description: str
    signature: bytes


PNG = OutputFormat("a PNG image", rb"\A\x89PNG\r\n")
REPORT_HTML = OutputFormat("a keras-disent report", rb'<p class="eyebrow">keras-disent \xc2\xb7')


def check_output_path(path: Path, output_format: OutputFormat) -> None:
    """Raise `UserError` unless `path` is absent, empty, or a file in `output_format`."""
    if not path.exists():
        return
    require_regular_file(path)
    with path.open("rb") as file:
        head = file.read(MAX_SIGNATURE_BYTES)
    if head and not re.search(output_format.signature, head):
        raise UserError(
            f"{path} exists and is not {output_format.description}, so it was not replaced. "
            "Choose another --out, or delete the file."
        )


def require_regular_file(path: Path) -> None:
    if not path.is_file():  # renaming over /dev/stdout would replace the device
        raise UserError(f"Cannot write {path}: it is not a regular file.")
