import pytest

import keras_disent as kd
from keras_disent.models.registry import get_model_class
from keras_disent.runs.task_files import get_task_recipes
from keras_disent.training.recipe import PRESETS, get_default_recipe

BENCHMARKS = [task for task in kd.runs.tasks() if task != "mnist_digits"]  # the demo has no paper


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("task", BENCHMARKS)
def test_every_task_resolves_with_every_ablation(task, preset):
    recipe = get_task_recipes(task, preset=preset)[0]
    settings = get_model_class(recipe.method).settings_type
    complete = recipe.resolved().model

    def list_active_terms(model):
        return {term for term, weight in model["weights"].items() if weight}

    assert {"task", *settings.paper_terms} <= list_active_terms(complete)
    assert bool(list_active_terms(complete) & set(settings.added_terms)) == (preset != "paper")
    for ablation, expected_terms in (
        ("source-only", ()),
        ("paper-objective", settings.paper_terms),
        ("additions-only", settings.added_terms),
    ):
        ablated = recipe.but(ablation=ablation).resolved().model
        assert list_active_terms(ablated) == list_active_terms(complete) & {"task", *expected_terms}
        assert all(ablated.get(key) == complete.get(key) for key in (*settings.architecture, "augment"))


def test_the_large_preset_scales_up_a_tasks_own_recipe():
    compact, large = (get_task_recipes("mnist_usps", preset=name)[0].resolved() for name in ("compact", "large"))
    assert large.model == compact.model | {"width": kd.DiCyR(preset="large").settings.width}
    assert large.model["width"] > compact.model["width"]
    assert large.training.steps > compact.training.steps


def test_the_demo_trains_as_a_users_data_do():
    (recipe,) = get_task_recipes("mnist_digits")
    assert recipe.but(task=None) == get_default_recipe("dicyr", data=recipe.data.model_dump())


def test_the_default_changes_no_colour_unless_augmentation_selection_keeps_it():
    model = get_default_recipe("dicyr", data={"source": "x"}).resolved().model
    assert (model["channels"], model["anchored"]) == (3, True)
    for group in "augment", "strong_augment":
        assert not any(model[group][change] for change in ("colour", "recolour", "invert", "texture"))


@pytest.mark.parametrize("spelling", ["art:real_world", "Art:Real World", "art-realworld"])
def test_a_pair_is_found_in_any_spelling(spelling):
    assert [recipe.pair for recipe in get_task_recipes("office_home", spelling)] == ["art-real_world"]
    assert len(get_task_recipes("office_home")) == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task svhn-mnist", "Nearest: svhn_mnist"),
        ("--task svhn --preset tiny", "Unknown preset 'tiny'"),
        ("--task svhn --pair a:b", "leave --pair out"),
        ("--task office31 --pair amazon:webcan", "Nearest: amazon:webcam"),
        ("--task svhn --steps 0", "training.steps"),
        ("--task svhn --set training.rate=1", "learning_rate"),
        ("--task svhn --set width=1", "model.width"),
        ("--task svhn --set model.network=table4", "Write it as TOML"),
        ("--task svhn --source x", "not both"),
        ("--task usps_mnist --data-dir .", "usps"),
        ("--task svhn --set model.regression=true", "in Python"),
        ("--source nowhere", "nowhere"),
        ("--out run --labelled few.csv", "Say what to train on"),
        ("--task svhn --set training.adaptation_check.max_sprad=1", "Nearest: max_spread"),
        ("", "Say what to train on"),
    ],
)
def test_an_invalid_command_prints_one_message_and_writes_nothing(arguments, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        command("train", *arguments.split())
    assert not list(tmp_path.iterdir())
