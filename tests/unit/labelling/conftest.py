import numpy as np
import pytest
from PIL import Image
from scipy import special

import keras_disent as kd
from keras_disent.labelling.active_learner import ActiveLearner
from keras_disent.labelling.label_file import LabelFile
from keras_disent.labelling.session import LabellingSession, SessionOptions

CLASS_NAMES = ["<b>x</b>", "=1+1", "猫 $5$"]


def make_images(count, seed, tint=60, side=16):
    """Noise that is tinted in its class's color channel, and the class indices."""
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 128, (count, side, side, 3), np.uint8)
    return noise + np.uint8(tint) * np.eye(3, dtype=np.uint8)[labels][:, None, None], labels


def write_images(directory, images):
    directory.mkdir()
    for row, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{row:03}.png")


class SwappedChannelModel:
    """A NumPy stand-in for a classifier. It embeds an image as its mean color, and confuses classes 0 and 1."""

    classifies, class_names = True, CLASS_NAMES

    def traits(self, images, domain=None):
        means = np.float32([images.image(row).mean((0, 1)) for row in range(len(images))])
        return means, means, special.softmax(means[:, [1, 0, 2]] / 20, 1)


@pytest.fixture(scope="package")
def target(tmp_path_factory):
    """90 PNG files. Row `i` has class `i % 3`."""
    directory = tmp_path_factory.mktemp("labelling") / "target"
    write_images(directory, make_images(90, 0)[0])
    return kd.data.read(directory)


@pytest.fixture
def create_session(target, tmp_path):
    """Start a session on `tmp_path / "labels.csv"`, as a new process would."""

    def create(labelled=None, images=target, **options):
        learner = ActiveLearner.from_model(SwappedChannelModel(), images, labelled=labelled)
        return LabellingSession(learner, LabelFile(tmp_path / "labels.csv"), SessionOptions(**options))

    return create


def answer_truthfully(session, count):
    """Label the next `count` rows, and return them."""
    rows = []
    for _ in range(count):
        rows.append(session.select_next_row())
        session.set_answer(rows[-1], CLASS_NAMES[rows[-1] % 3])
    return rows
