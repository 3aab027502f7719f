"""The labelling server's routes and access checks, through Flask's in-process test client."""

import io

import numpy as np
import pytest
from PIL import Image

import keras_disent as kd
from keras_disent.labelling.server import LabellingServer
from tests.unit.labelling.conftest import CLASS_NAMES, make_images

SOURCE_IMAGES, SOURCE_LABELS = make_images(30, 1)
ANSWER = {"row": 3, "label": CLASS_NAMES[0]}
ROUTES = ["GET /", "GET /state", "GET /images/0", "GET /references/0", "POST /answer", "POST /finish"]


@pytest.fixture
def server(create_session):
    return LabellingServer(create_session(), kd.data.as_image_set(SOURCE_IMAGES, np.take(CLASS_NAMES, SOURCE_LABELS)))


def send_request(server, route, token=None, **options):
    method, path = route.split()
    query = {"token": server.token if token is None else token}
    return server.app.test_client().open(path, method=method, query_string=query, **options)


def test_every_route_needs_the_token_and_a_local_host_header(server):
    assert len(ROUTES) == len(list(server.app.url_map.iter_rules()))
    for route in ROUTES:
        for token in "", "é", server.token[:-1]:
            assert send_request(server, route, token, json=ANSWER).status_code == 403
        assert send_request(server, route, json=ANSWER, headers={"Host": "other.invalid"}).status_code == 400
    assert not server.session.answers


def test_only_target_images_and_references_are_served(server, target):
    def decode_image(route):
        return np.array(Image.open(io.BytesIO(send_request(server, route).data)))

    np.testing.assert_array_equal(decode_image("GET /images/89"), target.image(89))
    references = dict(send_request(server, "GET /state").json["references"])
    for name, rows in references.items():
        assert [CLASS_NAMES[label] for label in SOURCE_LABELS[rows]] == [name] * 4
        np.testing.assert_array_equal(decode_image(f"GET /references/{rows[0]}"), SOURCE_IMAGES[rows[0]])
    other_row = min(set(range(30)).difference(*references.values()))
    for path in "/images/90", "/images/-1", "/images/../labels.csv", "/static/x", f"/references/{other_row}":
        assert send_request(server, f"GET {path}").status_code == 404


@pytest.mark.parametrize(
    ("body", "status"), [([], 400), ({"row": "3", "label": "a"}, 400), ({"row": 3}, 400), (ANSWER | {"row": -1}, 409)]
)
def test_an_invalid_answer_is_refused(server, body, status):
    response = send_request(server, "POST /answer", json=body)
    assert (response.status_code, "error" in response.json, server.session.answers) == (status, True, {})


def test_finish_needs_a_label_and_ends_the_labelling(server):
    assert send_request(server, "POST /finish").status_code == 409
    assert send_request(server, "POST /answer", json=ANSWER).json["label_count"] == 1
    assert send_request(server, "POST /finish").json["training"]
    assert send_request(server, "POST /answer", json=ANSWER | {"row": 4}).status_code == 409
    server.publish_outcome("Saved", timeout=0)
    assert send_request(server, "GET /state").json["outcome"] == "Saved"
