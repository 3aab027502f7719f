import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import keras_disent as kd
from tests.unit.evaluation.conftest import SIZE, make_noise


@pytest.mark.parametrize("seed", range(10))
def test_nearest_agrees_with_sorting_every_distance_even_among_duplicates(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 3, (rng.integers(2, 40), 2)).astype("float32")
    query_rows, count = rng.integers(0, len(codes), 5), int(rng.integers(1, 50))
    rows, distances = kd.evaluation.nearest(codes[query_rows], codes, count, query_rows)
    all_distances = cdist(codes[query_rows], codes)
    all_distances[np.arange(5), query_rows] = np.inf
    np.testing.assert_allclose(distances, np.sort(all_distances)[:, : min(count, len(codes) - 1)], atol=1e-5)
    np.testing.assert_allclose(distances, np.take_along_axis(all_distances, rows, 1), atol=1e-5)


def test_searching_100000_codes_holds_no_matrix_of_distances():
    codes = np.random.default_rng(0).normal(size=(100_000, 32)).astype("float32")
    kd.evaluation.nearest(codes[:1], codes[:9], 1)  # keeps imports out of the measurement
    tracemalloc.start()
    rows, _ = kd.evaluation.nearest(codes[:1000], codes, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # the matrix would be 400 MB
    np.testing.assert_array_equal(rows[:3], cdist(codes[:3], codes).argsort()[:, :5])


@pytest.mark.parametrize(("by", "code", "query_domain"), [("task", 0, None), ("style", 1, None), ("task", 0, "source")])
def test_retrieve_compares_the_code_and_domains_requested(model, images, other_images, by, code, query_domain):
    neighbours = kd.evaluation.retrieve(model, images, other_images, by=by, count=3, query_domain=query_domain)
    all_distances = cdist(model.encode(other_images, query_domain)[code], model.encode(images)[code])
    np.testing.assert_array_equal(neighbours.rows, all_distances.argsort()[:, :3])


def test_the_fixture_model_depends_on_the_domain(model, images):
    assert np.abs(model.predict(images, domain="source") - model.predict(images)).max() > 0.01


def test_queries_from_the_gallery_do_not_find_themselves(model, images):
    neighbours = kd.evaluation.retrieve(model, images, 6, count=100)
    assert neighbours.rows.shape == (6, len(images) - 1)
    assert all(query != path for query, _, path, _ in neighbours.records())


def test_the_picture_has_each_query_beside_its_neighbours(model, images, other_images):
    neighbours = kd.evaluation.retrieve(model, images, other_images.take([4, 5]), count=2)
    picture = np.asarray(neighbours.picture(SIZE))
    np.testing.assert_array_equal(picture[66::4, :64:4], other_images.image(5))
    np.testing.assert_array_equal(picture[66::4, 140::4], images.image(neighbours.rows[1, 1]))


def test_invalid_requests_are_rejected(model, images):
    for message, gallery, options in [
        ("Unknown code 'stile'. Nearest: style", images, {"by": "stile"}),
        ("separate style codes", images, {"queries": images, "by": "style", "query_domain": "source"}),
        ("query images from the other domain", images, {"query_domain": "source"}),
        ("one image besides the query", make_noise(1), {}),
        ("at least one query", images, {"queries": 0}),
    ]:
        with pytest.raises(kd.UserError, match=message):
            kd.evaluation.retrieve(model, gallery, **options)
