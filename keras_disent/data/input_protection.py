"""Input protection: an output never replaces a file that its command reads."""

from collections.abc import Iterable
from pathlib import Path

from keras_disent.data.image_set import ImageSet
from keras_disent.data.readers.file_listing import METADATA_NAMES
from keras_disent.errors import UserError
from keras_disent.outputs import require_regular_file


def protect_inputs(path: Path, input_names: Iterable[str | Path | None], *image_sets: ImageSet | None) -> None:
    """Raise `UserError` if writing `path` would change an input.

    Args:
        path: The output file.
        input_names: The paths of input files and directories. Other strings, such as checkpoint names, are ignored.
        image_sets: Sets whose own file or directory and whose image files are inputs.
    """
    present_sets = [images for images in image_sets if images is not None]
    names = [*filter(None, input_names), *(images.name for images in present_sets)]
    # A new metadata file is refused too: it would override the directory's labels.
    if path.name.lower() in METADATA_NAMES and any(_is_same_file(parent, names) for parent in path.absolute().parents):
        raise UserError(f"{path} is the metadata file of one of this command's inputs. Choose another --out.")
    if not path.exists():
        return
    require_regular_file(path)
    if _is_same_file(path, names) or any(_is_same_file(path, images.paths) for images in present_sets):
        raise UserError(f"{path} is one of this command's inputs. Choose another --out.")


def _is_same_file(path: Path, candidates: Iterable[str | Path]) -> bool:
    """Whether any of `candidates` is `path`, by any link."""
    for candidate in candidates:
        try:
            if path.samefile(Path(candidate).expanduser()):
                return True
        except (OSError, ValueError, RuntimeError):  # the name of a set or an image need not be a path
            continue
    return False
