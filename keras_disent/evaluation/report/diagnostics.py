"""The report's label-free diagnostics: predicted class proportions, and each target site's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_disent.data.image_set import ImageSet
from keras_disent.evaluation.report.classes import MAX_TABLE_CLASSES
from keras_disent.evaluation.report.names import truncate_paths
from keras_disent.evaluation.report.summary import format_estimate

MAX_SITE_CLASSES = 3


def compare_proportions(diagnostics: Mapping[str, Any], source: ImageSet) -> dict[str, Any]:
    """Each class's predicted proportion in `diagnostics`, beside the baseline's and its proportion in `source`."""
    baseline_proportions = (diagnostics.get("source_only") or {}).get("class_shares", {})
    source_counts = np.bincount(source.required_labels(), minlength=len(source.class_names))
    source_proportions = dict(zip(source.class_names, (source_counts / len(source)).tolist(), strict=True))
    rows = [
        {
            "name": name,
            "value": proportion,
            "baseline": baseline_proportions.get(name),
            "source": source_proportions.get(name, 0),
        }
        for name, proportion in diagnostics["class_shares"].items()
    ]
    if has_many_classes := len(rows) > MAX_TABLE_CLASSES:
        rows.sort(key=lambda row: -row["value"])
    return {
        "agreement": diagnostics.get("agreement"),
        "rows": rows,
        "is_sorted": has_many_classes,
        "max_proportion": max(max(row["value"], row["baseline"] or 0, row["source"]) for row in rows),
    }


def summarize_sites(sites: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One table row for each entry of `metrics["targets"]`."""
    rows = []
    for name, site in zip(truncate_paths([site["name"] for site in sites]), sites, strict=True):
        estimate = site.get("estimated_accuracy")
        proportions = sorted((site.get("class_proportions") or {}).items(), key=lambda item: -item[1])
        rows.append(
            {
                "name": name,
                "image_count": site["image_count"],
                "estimate": format_estimate(estimate) if estimate else "–",
                "novel_fraction": site.get("novel_fraction"),
                "top_classes": [item for item in proportions[:MAX_SITE_CLASSES] if item[1]],
            }
        )
    return rows
