import numpy as np
import pytest

import keras_disent as kd
from keras_disent.data.sampling import sample_stratified
from tests.unit.evaluation.conftest import SIZE, build_tiny_model, make_noise


def get_cell(picture, row, column):
    """The image at a position in a grid, where row 0 and column 0 are the margins."""
    y, x = (0 if index == 0 else 74 + 66 * (index - 1) for index in (row, column))
    return np.asarray(picture, int)[y : y + 64 : 64 // SIZE, x : x + 64 : 64 // SIZE]


@pytest.mark.parametrize(("content_domain", "domain"), [(None, None), ("source", "target"), ("target", "source")])
def test_each_cell_is_its_rows_content_in_its_columns_style(model, content_domain, domain):
    content, style = make_noise(3, 1), make_noise(2, 2)
    grid = kd.evaluation.swap_grid(model, content, style, domain=domain, content_domain=content_domain)
    assert grid.size == (74 + 66 + 64, 74 + 2 * 66 + 64)
    for row, column in np.ndindex(3, 2):
        expected = model.swap(content[[row]], style[[column]], domain, content_domain)[0]
        np.testing.assert_allclose(get_cell(grid, row + 1, column + 1), expected, atol=1)
        np.testing.assert_array_equal(get_cell(grid, row + 1, 0), content[row])
        np.testing.assert_array_equal(get_cell(grid, 0, column + 1), style[column])
    assert np.abs(get_cell(grid, 1, 1) - get_cell(grid, 2, 1)).max() > 2
    assert np.abs(get_cell(grid, 1, 1) - get_cell(grid, 1, 2)).max() > 2


def test_reconstructions_replace_the_originals_each_in_its_own_domain(model):
    content, style = make_noise(1, 1), make_noise(1, 2)
    grid = kd.evaluation.swap_grid(model, content, style, content_domain="source", reconstructions=True)
    np.testing.assert_allclose(get_cell(grid, 1, 0), model.swap(content, content, "source")[0], atol=1)
    np.testing.assert_allclose(get_cell(grid, 0, 1), model.swap(style, style, "target")[0], atol=1)


def test_rows_cover_the_classes_and_follow_the_seed(model, images):
    def get_content_rows(seed):
        grid = kd.evaluation.swap_grid(model, images, rows=3, columns=2, seed=seed)
        return [(images.pixels(SIZE) == get_cell(grid, row, 0)).all((1, 2, 3)).argmax() for row in (1, 2, 3)]

    assert images.labels[get_content_rows(0)].tolist() == [0, 1, 2]
    assert get_content_rows(0) == get_content_rows(0) != get_content_rows(1)


def test_a_grey_model_draws_a_grid_of_identical_images():
    grid = kd.evaluation.swap_grid(build_tiny_model(channels=1), np.zeros((9, SIZE, SIZE), np.uint8), rows=2, columns=4)
    assert grid.size == (74 + 64, 74 + 66 + 64)


@pytest.mark.parametrize("seed", range(20))
def test_stratified_sample_counts_differ_by_at_most_one(seed):
    rng = np.random.default_rng(seed)
    labels, count = rng.geometric(0.3, rng.integers(1, 60)), int(rng.integers(1, 30))
    rows = sample_stratified(labels, count, seed)
    assert len(set(rows)) == len(rows) == min(count, len(labels))
    selected_counts, class_counts = np.bincount(labels[rows], minlength=labels.max() + 1), np.bincount(labels)
    assert (selected_counts[selected_counts < class_counts] >= selected_counts.max() - 1).all()


def test_invalid_requests_are_rejected(model, source_only, dsr, images):
    assert kd.evaluation.can_swap(model)
    with pytest.raises(kd.UserError, match="decoder was never trained"):
        kd.evaluation.swap_grid(source_only, images)
    with pytest.raises(kd.UserError, match="DSR has no image decoder"):
        kd.evaluation.swap_grid(dsr, images)
    with pytest.raises(kd.UserError, match="style images from the other domain"):
        kd.evaluation.swap_grid(model, images, content_domain="source")
    with pytest.raises(kd.UserError, match="1 to 64 rows"):
        kd.evaluation.swap_grid(model, images, rows=0)
