"""A new option needs no new measurement, and a changed default is reported."""

import pytest

from benchmarks import provenance
from keras_disent.files import read_json, write_json
from keras_disent.training.recipe import Recipe


@pytest.fixture(autouse=True)
def empty_results(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "RECIPES_DIRECTORY", tmp_path / "recipes")
    monkeypatch.setattr(provenance, "ADDED_OPTIONS_FILE", tmp_path / "added-options.json")
    write_json(provenance.ADDED_OPTIONS_FILE, {})


@pytest.fixture
def recipe():
    return Recipe.of({"method": "dicyr", "data": {"source": None}}).resolved()


@pytest.fixture
def older_recipe(recipe):
    """The hyperparameters as a release without the `momentum` option would have recorded them."""
    hyperparameters = provenance.get_hyperparameters(recipe)
    del hyperparameters["training"]["momentum"]
    return hyperparameters


def test_recipe_id_depends_on_hyperparameters_but_not_on_the_seed(recipe):
    recipe_id = provenance.record_recipe(recipe)
    assert provenance.record_recipe(recipe.but(seed=7)) == recipe_id
    assert provenance.is_current(recipe_id, recipe)
    assert not provenance.is_current(recipe_id, recipe.but(model={"augment": {"rotate": 1.25}}))


def test_new_option_at_its_field_default_is_no_difference(recipe, older_recipe):
    assert provenance.describe_recipe_drift([(older_recipe, recipe)]) == ""
    changed = recipe.but(training={"momentum": 0.5})
    assert provenance.list_differences(older_recipe, changed) == ["`training.momentum` = 0.9 (now 0.5)"]


def test_pinned_value_survives_a_change_of_the_field_default(recipe, older_recipe):
    provenance.save_hyperparameters(older_recipe)
    provenance.pin_options()
    assert read_json(provenance.ADDED_OPTIONS_FILE) == {"dicyr": {"training": {"momentum": 0.9}}}
    # As if the default had been 0.8 when it was pinned:
    write_json(provenance.ADDED_OPTIONS_FILE, {"dicyr": {"training": {"momentum": 0.8}}})
    provenance.pin_options()
    assert provenance.list_differences(older_recipe, recipe) == ["`training.momentum` = 0.8 (now 0.9)"]


def test_note_names_the_rows_that_differ(recipe):
    current, earlier = (provenance.get_hyperparameters(recipe.but(training={"steps": steps})) for steps in (None, 5))
    note = provenance.describe_recipe_drift([(current, recipe), (earlier, recipe)], ["first", "second"])
    assert note == "**Measured with an earlier recipe** (second): `training.steps` = 5 (now null)."
