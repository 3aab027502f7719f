"""The published tables agree with the recorded results, and state which recipe they measured."""

import pytest

import keras_disent as kd
from benchmarks import provenance, table_files
from benchmarks.accuracy import case_tables
from benchmarks.accuracy.cases import build_cases
from benchmarks.accuracy.default_recipes import SEED_COUNT
from benchmarks.accuracy.plan import read_plan
from benchmarks.storage import read_result
from keras_disent.files import read_json
from keras_disent.run_files import get_checkpoint_name
from keras_disent.uncertainty.settings import CalibrationSettings


def test_the_tables_are_current():
    files = table_files.render_files()
    assert set(table_files.TABLES_DIRECTORY.iterdir()) == files.keys() - {table_files.README}
    for path, content in files.items():
        assert path.read_text("utf-8") == content, f"{path.name}: run python -m benchmarks tables"


def test_every_option_of_every_measured_recipe_has_a_recorded_value():
    """Otherwise a change to a new option's field default would also change what the old results claim."""
    recipes = [read_json(path) for path in provenance.RECIPES_DIRECTORY.glob("*.json")]
    assert recipes
    assert provenance.find_unpinned_options(recipes) == {}, "run python -m benchmarks pin-options"


@pytest.mark.parametrize("method", ["dicyr", "dsr"])
def test_the_defaults_were_measured_as_they_are_or_the_table_says_otherwise(method):
    runs_by_case = case_tables.read_runs_by_case(method)
    assert runs_by_case.keys() == build_cases(method, None).keys()
    assert all([run["seed"] for run in runs] == list(range(SEED_COUNT)) for runs in runs_by_case.values())
    table = (table_files.TABLES_DIRECTORY / f"own-data-{method}.md").read_text("utf-8")
    for recipe_id in {run["recipe"] for runs in runs_by_case.values() for run in runs}:
        measured, current = provenance.load_recipe(recipe_id), provenance.resolve_default_recipe(method)
        assert [each for each in provenance.list_differences(measured, current) if each not in table] == []


def test_the_calibration_defaults_were_measured_as_they_are():
    assert read_result("uncertainty/defaults")["settings"] == CalibrationSettings().model_dump()


def test_every_planned_run_has_a_result():
    rows = [row for rows in read_plan().values() for row in rows]
    assert [(row.task, row.options) for row in rows if len(row.read_results()) != len(row.seeds)] == []


def test_each_checkpoint_has_the_recipe_of_its_table_row():
    shipped = set()
    for row in (row for rows in read_plan().values() for row in rows if row.ship):
        measured = provenance.load_recipe(row.read_results()[0]["recipe"])
        for recipe in (recipe for recipe in row.recipes.values() if row.is_shipped(recipe.pair)):
            record = kd.zoo.find(get_checkpoint_name(recipe.model_dump()))
            shipped.add(record.name)
            saved = measured | {group: record.recipe[group] for group in ("model", "training")}
            assert provenance.list_differences(saved, recipe) == provenance.list_differences(measured, recipe)
            assert record.seed == 0
    assert shipped == {record.name for record in kd.zoo.list()}
