"""The version of a saved model's configuration, and the migration from the previous version."""

from typing import Any

from keras_disent.errors import check_format_version

FORMAT_VERSION = 2
VERSION_1_DEFAULTS: dict[str, Any] = {"classes_listed": False, "backbone_network": None, "intensity_ranges": {}}
"""The keys that version 2 always stores, with the values that their absence from version 1 means."""


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """A copy of a model's `config` in the layout of `FORMAT_VERSION`, without the `format_version` key.

    Weights need no migration, since their paths are the same in both versions. A setting that version 1 lacks
    defaults to the behaviour of that version.
    """
    config = dict(config)
    version = config.pop("format_version")
    check_format_version(version, FORMAT_VERSION, "The model")
    return VERSION_1_DEFAULTS | config if version == 1 else config
