"""The reliability table of docs/own-data.md."""

from benchmarks import provenance
from benchmarks.formatting import render_table
from benchmarks.storage import read_result


def render_tables() -> dict[str, str]:
    results = [read_result(f"reliability/{name}") for name in ("fine-tuning", "kills")]
    rows = [row for result in results for row in result["figures"].items()]
    recipes = provenance.load_recipe(results[0]["recipe"]), provenance.resolve_default_recipe("dicyr")
    notes = [provenance.describe_recipe_drift([recipes])]
    return {"reliability": render_table(("Measure", "Result"), rows, (each["hardware"] for each in results), 2, notes)}
