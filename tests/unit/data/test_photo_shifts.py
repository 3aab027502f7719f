"""The authors' layouts of plants, waste, sar and steel."""

import shutil

import pytest

from keras_disent import UserError
from keras_disent.data import domains, load
from keras_disent.data.catalogue.photo_shifts import PLANT_CLASSES
from tests.unit.data.builders import encode_image, get_label_names, make_noise, write_file

IMAGE = encode_image(make_noise(1)[0])
WASTE = ["cardboard", "glass", "metal", "paper", "plastic"]
VEHICLES = ["2s1", "bmp2", "btr70", "m1", "m2", "m35", "m548", "m60", "t72", "zsu23"]
SAR_PATH = "SAMPLE_dataset_public/png_images/{0}/{1}/{2}/{2}_{1}_A_elevDeg_0{3}_azCenter_052_22_serial_b01.png"
# For each dataset: the label of each file in its first and its second domain, and the files that are in neither.
LAYOUTS = {
    "plants": (
        {f"PlantVillage-Dataset/raw/color/{lab}/0.JPG": name for name, (lab, _) in PLANT_CLASSES.items()},
        {
            f"PlantDoc-Dataset/{split}/{field}/0.jpg": name
            for name, (_, field) in PLANT_CLASSES.items()
            for split in ("train", "test")
        },
        [
            "PlantVillage-Dataset/raw/grayscale/Apple___healthy/0.JPG",
            "PlantVillage-Dataset/raw/color/Orange___Haunglongbing_(Citrus_greening)/0.JPG",
            "PlantDoc-Dataset/train/Tomato two spotted spider mites leaf/0.jpg",
        ],
    ),
    "waste": (
        {f"trashnet/data/dataset-resized/{name}/{name}1.jpg": name for name in WASTE},
        {f"realwaste/RealWaste/{name.title()}/{name.title()}_1.jpg": name for name in WASTE},
        ["trashnet/data/dataset-resized/trash/trash1.jpg", "realwaste/RealWaste/Vegetation/Vegetation_1.jpg"],
    ),
    "sar": (
        {SAR_PATH.format("qpm", "synth", name, elevation): name for name in VEHICLES for elevation in (14, 16)},
        {SAR_PATH.format("qpm", "real", name, 17): name for name in VEHICLES},
        [
            SAR_PATH.format(*parts)
            for parts in [("qpm", "synth", "m1", 17), ("qpm", "real", "m1", 16), ("decibel", "real", "m1", 17)]
        ],
    ),
    "steel": (
        {
            "NEU-DET/IMAGES/inclusion_84.jpg": "inclusion",
            "NEU-DET/IMAGES/rolled-in_scale_35.jpg": "scale",
            "NEU-DET/IMAGES/scratches_1.jpg": "scratch",
        },
        {
            "X-SDD/datas/slag inclusion/1072.jpg": "inclusion",
            "X-SDD/datas/oxide scale of temperature system/7166.jpg": "scale",
            "X-SDD/datas/surface scratch/1.jpg": "scratch",
        },
        ["NEU-DET/IMAGES/crazing_1.jpg", "X-SDD/datas/oxide scale of plate system/1.jpg"],
    ),
}


def write_layout(root, name):
    for files in LAYOUTS[name]:
        for file in files:
            write_file(root / file, IMAGE)
    return root


@pytest.mark.parametrize("subdirectory", [True, False])
@pytest.mark.parametrize("name", LAYOUTS)
def test_both_domains_get_the_shared_classes(tmp_path, name, subdirectory):
    root = write_layout(tmp_path / name if subdirectory else tmp_path, name)
    sets = [load(name, domain, tmp_path) for domain in domains(name)]
    assert sets[0].class_names == sets[1].class_names
    for images, expected in zip(sets, LAYOUTS[name], strict=False):
        actual = dict(zip(images.paths, get_label_names(images), strict=True))
        assert actual == {str(root / file): label for file, label in expected.items()}


def test_a_missing_class_or_domain_is_named(tmp_path):
    shutil.rmtree(write_layout(tmp_path, "waste") / "realwaste/RealWaste/Glass")
    with pytest.raises(UserError, match=r"no waste \(landfill\) images of 'glass'"):
        load("waste", "landfill", tmp_path)
    with pytest.raises(UserError, match=r"(?s)Found no sar \(measured\).*To supply sar by hand"):
        load("sar", "measured", tmp_path)
