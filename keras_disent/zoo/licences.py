"""The licence of weights, chosen so that it honours the terms of the data that trained them."""

from collections.abc import Iterable

from keras_disent.zoo.records import DataUsed, Record

MIXED = "other"
"""The Hub's identifier for a licence that is not on its list."""
MIXED_NAME, MIXED_FILE = "mixed-data-terms", "LICENSE"
MIXED_TEXT = """\
No one licence fits the data that trained these weights, since share-alike data forbid adding a non-commercial
condition. The author's own rights in the weights are licensed under CC BY-SA 4.0
(https://creativecommons.org/licenses/by-sa/4.0/). That grants no rights in the other data, which are for
non-commercial use or have no licence. Do not assume that commercial use is allowed.
"""
NAMES = {
    "apache-2.0": "Apache 2.0",
    "cc-by-4.0": "CC BY 4.0",
    "cc-by-sa-4.0": "CC BY-SA 4.0",
    "cc-by-nc-4.0": "CC BY-NC 4.0",
    "cc-by-nc-sa-4.0": "CC BY-NC-SA 4.0",
    MIXED: "mixed terms",
}


def select_licence(data: Iterable[DataUsed]) -> str:
    """The Hub licence identifier with every condition of the training data. Unlicensed data are non-commercial."""
    terms = [term for used in data if used.role != "test" for term in used.licence.lower().split("; ")]
    if all(term.startswith("apache") for term in terms):
        return "apache-2.0"
    allows_commercial_use = all(term.startswith(("apache", "cc by ", "cc by-sa ")) for term in terms)
    if any(term.startswith("cc by-sa ") for term in terms):
        return "cc-by-sa-4.0" if allows_commercial_use else MIXED
    return "cc-by-4.0" if allows_commercial_use else "cc-by-nc-4.0"


def get_mixed_terms(record: Record) -> str | None:
    """`MIXED_TEXT` if no single licence fits the record's data. None otherwise, even if the author chose `other`."""
    return MIXED_TEXT if record.licence == select_licence(record.data) == MIXED else None
