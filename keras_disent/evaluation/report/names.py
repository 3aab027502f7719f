"""Display names for a page that may be shared: none reveals an absolute path."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from pathlib import PureWindowsPath as AnyPath  # it parses both kinds of separator
from typing import Any

from keras_disent.data.image_set import ImageSet
from keras_disent.data.readers.class_directories import SPLIT_DIRECTORIES


def get_set_name(images: ImageSet) -> str:
    """The set's name, with each absolute path shortened. Joined sets are named `first + second`."""
    return " + ".join(truncate_paths(images.name.split(" + ")))


def truncate_paths(names: Sequence[str]) -> list[str]:
    """`names`, with each absolute path cut to its last component: `photos`.

    The parent is kept where the last component is a split or is repeated: `photos/train`, `site1/images`.
    """
    paths = list(map(AnyPath, names))
    last_components = [path.name for path in paths]
    shortened = []
    for name, path in zip(names, paths, strict=True):
        is_ambiguous = path.stem.lower() in SPLIT_DIRECTORIES or last_components.count(path.name) > 1
        components = path.parts[1:][-2 if is_ambiguous else -1 :]
        shortened.append("/".join(components) if path.root else name)
    return shortened


def remove_absolute_paths(commands: Sequence[str]) -> tuple[list[str], str | None]:
    """Rewrite the absolute paths in shell `commands` as relative ones.

    They become relative to the working directory if it contains them all, and otherwise to their common parent.

    Returns:
        The commands, and the name of an entry in the directory where they must run (None if no path was absolute).
    """
    argument_lists = [shlex.split(command) for command in commands]
    paths = [Path(argument) for arguments in argument_lists for argument in arguments if Path(argument).is_absolute()]
    if not paths:
        return list(commands), None
    base = Path.cwd()
    if base == base.parent or not all(base in path.parents for path in paths):
        try:
            base = Path(os.path.commonpath([path.parent for path in paths]))
        except ValueError:  # paths on different Windows drives have no relative form
            return [], None

    def make_relative(argument: str) -> str:
        if not Path(argument).is_absolute():
            return argument
        relative = str(Path(argument).relative_to(base))
        return f"./{relative}" if relative.startswith("-") else relative  # it would be parsed as an option

    rewritten = [shlex.join(map(make_relative, arguments)) for arguments in argument_lists]
    return rewritten, paths[0].relative_to(base).parts[0]


def get_image_names(images: ImageSet) -> list[str]:
    """Each image's path relative to the set's directory, or its file name if it is outside that directory."""
    directory = AnyPath(images.name)
    paths = map(AnyPath, images.paths)
    return [path.relative_to(directory).as_posix() if directory in path.parents else path.name for path in paths]


def flatten_settings(recipe: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """A nested recipe as sorted, dotted keys and display text, with absolute paths shortened."""
    flat: dict[str, str] = {}
    for key, value in sorted(recipe.items()):
        if isinstance(value, Mapping):
            flat |= flatten_settings(value, f"{prefix}{key}.")
        elif value is not None:
            items = value if isinstance(value, list | tuple) else [value]
            flat[prefix + key] = ", ".join(truncate_paths(list(map(str, items)))) or "none"
    return flat
