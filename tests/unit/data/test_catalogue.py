import shutil

import numpy as np
import pytest

from keras_disent import UserError
from keras_disent.data import describe, domains, load, read
from tests.unit.data.builders import (
    get_label_names,
    make_noise,
    make_parquet,
    write_class_directories,
    write_file,
)

IMAGES, DIGITS = make_noise(4), [3, 0, 9, 3]
SHARD = make_parquet(IMAGES, DIGITS, list("0123456789"))
CLASSES = ["Alarm_Clock", "Alarm_Clock", "Bed", "Bed"]
HOME = ["Art", "Clipart", "Product", "Real World"]


def make_office_home_files():
    """Two shards, each with two images of every domain."""
    return {
        f"data/train-0000{index}-of-00002.parquet": make_parquet(
            make_noise(8, seed=index), [index] * 8, ["Alarm_Clock", "Bed"], domain=HOME * 2
        )
        for index in range(2)
    }


def check_real_world(images):
    np.testing.assert_array_equal(images.pixels(8), [*make_noise(8, seed=0)[3::4], *make_noise(8, seed=1)[3::4]])
    assert get_label_names(images) == CLASSES


def publish(hub, name, files):
    repo, revision = describe(name).hub.removeprefix("hf://").split("@")
    hub.add(repo, files, revision.partition("/")[0])
    hub.add(repo, {"README.md": b"A later commit, which the pinned revision must not follow"})


@pytest.mark.parametrize(
    ("file", "data_dir"),
    [
        ("svhn/test.parquet", "."),
        ("svhn/test.parquet", "svhn"),
        ("mine/test.parquet", "mine"),
        ("mine/data/test-00000-of-00001.parquet", "mine"),
        ("SVHN/cropped_digits/test-00000-of-00001.parquet", "."),
        ("datasets--ufldl-stanford--svhn/snapshots/abc/cropped_digits/test-00000-of-00001.parquet", "."),
    ],
)
def test_parquet_layouts(tmp_path, file, data_dir):
    write_file(tmp_path / file, SHARD)
    images = load("svhn", "test", tmp_path / data_dir)
    np.testing.assert_array_equal(images.pixels(8), IMAGES)
    assert (images.labels.tolist(), images.name) == (DIGITS, "svhn/test")


@pytest.mark.parametrize("data_dir", [".", "usps", "nowhere"])
def test_another_set_is_never_loaded_for_a_missing_one(tmp_path, data_dir):
    for name in ("usps", "cifar"):
        write_file(tmp_path / name / "test.parquet", SHARD)
    with pytest.raises(UserError, match="To supply mnist by hand"):
        load("mnist", "test", tmp_path / data_dir)


def test_unknown_names_list_the_nearest_names():
    for name, split, hint in [
        ("mnst", "test", "mnist"),
        ("office31", "webcom", "webcam"),
        ("office31", "dslr", "Drive"),
    ]:
        with pytest.raises(UserError, match=hint):
            load(name, split)


def test_every_copy_of_the_traffic_signs_has_the_same_classes(tmp_path):
    root = write_class_directories(tmp_path / "synthetic_data", IMAGES, ["train"] * 4)
    write_file(
        root / "train_labelling.txt", "".join(f"train/{i:04}.png {c} 1\r\n" for i, c in enumerate(DIGITS)).encode()
    )
    write_file(tmp_path / "gtsrb" / "test.parquet", make_parquet(IMAGES, DIGITS, [f"sign {43 - i}" for i in range(43)]))
    write_class_directories(tmp_path / "gtsrb" / "train", IMAGES, [f"{digit:05}" for digit in DIGITS])
    for name, split, labels in [
        ("synsigns", "train", DIGITS),
        ("gtsrb", "test", DIGITS),
        ("gtsrb", "train", [0, 3, 3, 9]),
    ]:
        images = load(name, split, tmp_path)
        assert (images.labels.tolist(), images.class_names) == (labels, tuple(map(str, range(43))))


@pytest.mark.parametrize("wrapper", ["", "office31", "Office-31/Original_images", "downloads"])
def test_office31_with_or_without_a_wrapping_directory(tmp_path, wrapper):
    for seed, domain in enumerate(domains("office31")):
        write_class_directories(tmp_path / wrapper / domain / "images", make_noise(4, seed=seed), CLASSES)
    images = load("office31", "webcam", tmp_path)
    np.testing.assert_array_equal(images.pixels(8), make_noise(4, seed=2))
    assert get_label_names(images) == CLASSES


@pytest.fixture
def office_home_root(tmp_path):
    for domain in HOME:
        write_class_directories(tmp_path / "OfficeHomeDataset_10072016" / domain, IMAGES, CLASSES)
    return tmp_path / "OfficeHomeDataset_10072016"


@pytest.mark.parametrize("spelling", ["Real World", "RealWorld", "Real_World", "real"])
def test_office_home_and_its_repacks(office_home_root, spelling):
    directory = (office_home_root / "Real World").rename(office_home_root / spelling)
    (directory / "Alarm_Clock").rename(directory / "alarm clock")
    for data_dir in (office_home_root, office_home_root.parent):
        images = load("office_home", "real_world", data_dir)
        assert sorted(get_label_names(images)) == CLASSES and all(spelling in path for path in images.paths)


def test_a_missing_domain_is_named(office_home_root):
    shutil.rmtree(office_home_root / "Clipart")
    with pytest.raises(UserError, match="no directory for office_home's domain 'clipart'"):
        load("office_home", "clipart", office_home_root)


def test_classes_that_differ_between_domains_are_named(office_home_root):
    (office_home_root / "Clipart" / "Bed").rename(office_home_root / "Clipart" / "Cot")
    with pytest.raises(UserError, match="art has 'Bed', which clipart lacks, and clipart has 'Cot'"):
        load("office_home", "art", office_home_root)


def test_office_home_as_a_copy_of_the_hub(tmp_path):
    for name, data in make_office_home_files().items():
        write_file(tmp_path / "office-home" / name, data)
    check_real_world(load("office_home", "real_world", tmp_path))


def test_office_home_is_downloaded_once_and_then_loads_offline(hub):
    publish(hub, "office_home", make_office_home_files())
    assert [len(load("office_home", domain)) for domain in domains("office_home")] == [4] * 4
    hub.fault = "offline"
    check_real_world(load("office_home", "real_world"))
    assert sorted(hub.downloads) == list(make_office_home_files())


@pytest.mark.parametrize(
    ("name", "directories"),
    [("usps", ["data"]), ("gtsrb", ["data"]), ("mnist", ["mnist"]), ("svhn", ["cropped_digits", "full_numbers"])],
)
def test_only_the_requested_split_is_downloaded(hub, name, directories):
    splits = "train", "test", "extra"
    publish(
        hub,
        name,
        {f"{directory}/{split}-00000-of-00001.parquet": SHARD for directory in directories for split in splits},
    )
    assert load(name, "test").labels.tolist() == DIGITS
    assert hub.downloads == [f"{directories[0]}/test-00000-of-00001.parquet"]


def test_gtsrb_is_cropped_to_its_signs_unless_a_copy_was_resized(hub, tmp_path):
    # Width, height and the sign's box, from the authors' GT-final_test.csv.
    boxes = [(27, 29, 5, 5, 22, 24), (60, 57, 5, 5, 55, 52), (81, 86, 7, 7, 74, 79), (168, 163, 14, 14, 154, 149)]
    photos = [make_noise(1, height, width)[0] for width, height, *_ in boxes]
    files = {"data/test-00000-of-00001.parquet": make_parquet(photos, DIGITS)}
    publish(hub, "gtsrb", files)
    for name, data in files.items():
        write_file(tmp_path / "gtsrb" / name, data)
    for signs in load("gtsrb", "test"), load("gtsrb", "test", tmp_path):
        assert signs.labels.tolist() == DIGITS
        assert signs.fingerprint != read(tmp_path / "gtsrb" / name).fingerprint  # or they would share cached pixels
        for row, (*_, left, top, right, bottom) in enumerate(boxes):
            np.testing.assert_array_equal(signs.image(row), photos[row][top:bottom, left:right])
    write_file(tmp_path / "gtsrb" / "train.parquet", make_parquet(make_noise(4, 40, 40), DIGITS))
    np.testing.assert_array_equal(load("gtsrb", "train", tmp_path).pixels(40), make_noise(4, 40, 40))


@pytest.mark.parametrize("stalled_path", ["/", "/tree/"])
def test_a_stalled_hub_times_out_and_the_cache_serves_a_downloaded_set(hub, short_timeout, stalled_path):
    publish(hub, "svhn", {"cropped_digits/test-00000-of-00001.parquet": SHARD})
    hub.add("datasets/user/pets", {"train.parquet": SHARD})
    hub.stalls = stalled_path
    with short_timeout(), pytest.raises(UserError, match=r"(?s)Could not download.*Timeout.*To supply svhn by hand"):
        load("svhn", "test")
    hub.stalls = None
    assert len(load("svhn", "test")) == len(read("hf://datasets/user/pets")) == 4
    hub.stalls = stalled_path
    with short_timeout():
        assert len(load("svhn", "test")) == len(read("hf://datasets/user/pets")) == 4


@pytest.mark.parametrize("fault", ["cut", "404", "html", "offline"])
def test_a_failed_download_says_what_to_do_and_caches_nothing_bad(hub, fault):
    publish(hub, "usps", {"data/test-00000-of-00001.parquet": SHARD})
    hub.fault = fault
    with pytest.raises(UserError, match=r"(?s)Could not download.*To supply usps by hand.*--data-dir"):
        load("usps", "test")
    hub.fault = None
    np.testing.assert_array_equal(load("usps", "test").pixels(8), IMAGES)
