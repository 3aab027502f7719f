import gzip
import hashlib
import io
import itertools
import struct

import h5py
import numpy as np
import pytest
import requests
import scipy.io
import tensorflow_datasets as tfds

from keras_disent import UserError
from keras_disent.data import load, read
from tests.unit.data.builders import make_noise, write_file

IMAGES, DIGITS = make_noise(4, 32, 32), [3, 0, 9, 3]
GREY = IMAGES[:, :28, :28, 0]
GRID = np.array(list(itertools.product(range(2), range(2), range(1), range(2), range(4), range(2))))


def encode_idx(values):
    values = np.asarray(values, np.uint8)
    return gzip.compress(struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes())


def make_mnist_files():
    return {
        f"{split}-{kind}-ubyte.gz": encode_idx(values)
        for split in ("train", "t10k")
        for kind, values in [("images-idx3", GREY), ("labels-idx1", DIGITS)]
    }


def make_svhn_files():
    file = io.BytesIO()
    scipy.io.savemat(file, {"X": IMAGES.transpose(1, 2, 3, 0), "y": np.array([[3], [10], [9], [3]], np.uint8)})
    return {f"{split}_32x32.mat": file.getvalue() for split in ("train", "test", "extra")}


def make_shapes3d_files():
    """Every pixel of an image is its row number."""
    file = io.BytesIO()
    with h5py.File(file, "w") as archive:
        images = np.broadcast_to(np.arange(len(GRID), dtype=np.uint8)[:, None, None, None], (len(GRID), 64, 64, 3))
        archive.create_dataset("images", data=images, chunks=(10, 64, 64, 1), compression="gzip")
        archive["labels"] = GRID * [0.1, 0.1, 0.1, 0.07, 1, 4.3] + [0, 0, 0, 0.75, 0, -30]
    return {"3dshapes.h5": file.getvalue()}


@pytest.fixture(autouse=True)
def tfds_dir(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))  # TFDS_DATA_DIR is read on import
    return tmp_path / "tfds"


@pytest.fixture
def serve(hub, monkeypatch):
    """Give a real TFDS builder synthetic files on loopback, under the names that its own checksums list."""

    def serve_files(dataset, files):
        builder = tfds.builder_cls(dataset)
        assert {info.filename for info in builder.url_infos.values()} == set(files)
        infos = {
            f"{hub.url}/{name}": tfds.download.checksums.UrlInfo(len(data), hashlib.sha256(data).hexdigest(), name)
            for name, data in files.items()
        }
        monkeypatch.setattr(builder, "url_infos", infos)
        hub.plain_files = {f"/{name}": data for name, data in files.items()}

    return serve_files


def test_a_set_is_downloaded_once(serve, hub):
    serve("shapes3d", make_shapes3d_files())
    assert len(load("shapes3d", "test")) + len(load("shapes3d", "train")) == len(GRID)
    assert hub.downloads == ["/3dshapes.h5"]


@pytest.mark.parametrize("fault", ["cut", "404", "html"])
def test_a_failed_download_says_what_to_do_and_keeps_nothing(serve, hub, tfds_dir, fault):
    serve("shapes3d", make_shapes3d_files())
    hub.fault = fault
    with pytest.raises(UserError, match=r"(?s)Could not download.*To supply shapes3d by hand"):
        load("shapes3d", "test")
    assert tfds_dir.is_dir() and not [path for path in tfds_dir.rglob("*") if path.is_file()]
    hub.fault = None
    assert len(load("shapes3d", "test")) == 14


@pytest.mark.parametrize("prepared", [False, True])
def test_shapes3d_is_a_random_sample_with_its_factors(serve, hub, tfds_dir, monkeypatch, prepared):
    serve("shapes3d", make_shapes3d_files())
    if prepared:
        monkeypatch.setattr(f"{tfds.builder_cls('shapes3d').__module__}._URL", f"{hub.url}/3dshapes.h5")
        assert len(read("tfds:shapes3d", labelled=True)) == len(GRID)
        assert len(load("shapes3d", "test", tfds_dir)) == 14
    rows = {}
    for split in ("train", "test"):
        images = load("shapes3d", split)
        rows[split] = images.pixels(64)[:, 0, 0, 0].tolist()
        columns = {**images.factors, "shape": images.labels}
        order = ["floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation"]
        np.testing.assert_array_equal(np.transpose([columns[name] for name in order]), GRID[rows[split]])
    assert sorted(rows["train"] + rows["test"]) == list(range(len(GRID)))
    assert np.ptp(rows["test"]) > len(GRID) / 2


def test_the_authors_files_load_from_a_directory(tmp_path):
    for name, data in make_mnist_files().items():
        write_file(tmp_path / "MNIST" / "raw" / name.removesuffix(".gz"), gzip.decompress(data))
    for name, data in make_svhn_files().items():
        write_file(tmp_path / "svhn" / name, data[:200] if "test" in name else data)
    mnist, svhn = load("mnist", "test", tmp_path), load("svhn", "train", tmp_path)
    assert mnist.labels.tolist() == svhn.labels.tolist() == DIGITS
    np.testing.assert_array_equal(mnist.pixels(28)[..., 0], GREY)
    np.testing.assert_array_equal(svhn.pixels(32), IMAGES)
    with pytest.raises(UserError, match=r"test_32x32\.mat is corrupt"):
        load("svhn", "test", tmp_path)


def test_tfds_addresses(serve, hub, monkeypatch):
    serve("svhn_cropped", make_svhn_files())
    monkeypatch.setattr(f"{tfds.builder_cls('svhn_cropped').__module__}.URL", f"{hub.url}/")
    images = read("tfds:svhn_cropped:test", labelled=True)
    pairs = {(image.tobytes(), label) for image, label in zip(images.pixels(32), images.labels, strict=True)}
    assert pairs == {(image.tobytes(), label) for image, label in zip(IMAGES, DIGITS, strict=True)}
    target = read("tfds:svhn_cropped:3.1.0:train[:2]", labelled=False)
    assert (len(target), target.labels, target.factors) == (2, None, {})
    for address, cause in [
        ("svhn_cropped:tset", "Nearest: test"),
        ("svhn_cropped:test[x]", "split"),
        ("mnst", "mnist"),
    ]:
        with pytest.raises(UserError, match=cause):
            read(f"tfds:{address}")


def test_a_stalled_host_times_out_without_patching_requests(serve, hub, short_timeout, monkeypatch):
    serve("shapes3d", make_shapes3d_files())
    hub.stalls = "/"
    request, send, is_unpatched = requests.Session.request, requests.Session.send, []

    def record_send(session, *args, **kwargs):
        is_unpatched.append(requests.Session.request is request)
        return send(session, *args, **kwargs)

    monkeypatch.setattr(requests.Session, "send", record_send)
    with short_timeout(), pytest.raises(UserError, match="timed out"):
        load("shapes3d", "test")
    assert is_unpatched == [True]
