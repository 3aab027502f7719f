"""Each of DiCyR's settings takes effect, and a wrong one is named."""

import keras
import pytest

import keras_disent as kd
from tests.unit.models import tiny

pytestmark = pytest.mark.slow
PIXELS = tiny.make_images(4)[0]


def compute_loss(**changes):
    """The loss of one batch, without training, half way through the schedules."""
    model = tiny.make_dicyr(**{"confidence": 0.4, "balance": 0.1} | changes)
    data = tiny.make_pair()
    batch = keras.tree.map_structure(keras.ops.convert_to_tensor, data.batches(model.prepare(data))(0))
    model.steps_taken.assign(1)
    model.schedule_steps.assign(2)
    return float(model.compute_loss(batch))


CHANGES = {
    "network": "table7",
    "size": 24,
    "channels": 1,
    "width": 6,
    "task_units": 5,
    "style_units": 2,
    "dropout": 0.3,
    "regression": True,
    "margin": 3,
    "cycle_task_weight": 0.5,
    "distance": "mean-square",
    "independence_form": "directions",
    "cycle_form": "outputs",
    "cross_domain_form": "codes",
    "dependence_form": "unbiased",
    "reconstructed": 3,
    "cycled": 3,
    "augment": {"invert": 0.5},
    "strong_augment": {"invert": 0.5},
    "style_noise": 1,
    "structure": 1,
    "confidence": 0.99,
    "balance": 1,
    "use_target": False,
}
DEPENDENT_CHANGES = {
    "shape_deviation": {"network": "layered", "shape_units": 2},
    "narrow_kernel_weight": {"dependence_form": "unbiased"},
    "decorrelation_weight": {"dependence_form": "unbiased"},
}
"""Options that take effect only together with these others."""


@pytest.fixture(scope="module")
def unchanged():
    assert compute_loss() == compute_loss()
    return compute_loss()


@pytest.mark.parametrize(
    "change",
    [{k: v} for k, v in CHANGES.items()] + [{"weights": {term: 3}} for term in kd.DiCyR.settings_type.list_terms()],
    ids=str,
)
def test_each_option_takes_effect_alone(change, unchanged):
    assert compute_loss(**change) != unchanged


@pytest.mark.parametrize(("option", "others"), DEPENDENT_CHANGES.items())
def test_each_dependent_option_takes_effect(option, others):
    assert compute_loss(**others, **{option: 3}) != compute_loss(**others)


def test_no_option_is_left_untested():
    tested_elsewhere = {
        "calibration",
        "shield_task_code",
        "shape_units",
        "anchored",
        "backbone",
        "fine_tune",
        "backbone_rate",
    }
    tested_elsewhere |= {"anchoring", "align_style", "style_alignment", "crossed_style_heads"}
    assert kd.DiCyR.settings_type.model_fields.keys() == {*CHANGES, *DEPENDENT_CHANGES, "weights", *tested_elsewhere}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style_unit": 3}, "Nearest: style_units"),
        ({"weights": {"cycles": 1}}, "Nearest: cycle"),
        ({"weights": {"cycle": {"ends": 1}}}, "Nearest: end"),
        ({"augment": {"rotation": 1}}, "Nearest: rotate"),
        ({"preset": "papers"}, "Nearest: paper"),
        ({"ablation": "source_only"}, "Nearest: source-only"),
        ({"crossed_style_heads": True}, "published networks"),
        ({"preset": "paper", "align_style": True}, "our networks"),
        ({"size": 30}, "size: .*multiple of 8"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(kd.UserError, match=message):
        kd.DiCyR(**options)


@pytest.mark.parametrize(
    ("network", "flattened", "decoded"),
    [
        ("table4", 64 * 64, 8192),
        ("table5", 64 * 32, 2048),
        ("table5-wide", 64 * 128, 2048),
        ("table6", 6400, 6400),
        ("table7", 16 * 32, 1024),
        ("authors-svhn", 8192, 8192),
    ],
)
def test_the_papers_networks_have_its_sizes(network, flattened, decoded):
    model = kd.DiCyR(10, preset="paper", network=network)
    model.build()
    assert tuple(model.encoder.trunk.parts[-1].kernel.shape) == (flattened, 1024)
    assert tuple(model.decoders[1].parts[1].kernel.shape) == (1024, decoded)
    assert model.swap(PIXELS[:2], PIXELS[2:4]).shape == (2, 32, 32, 3)
