"""Datasets whose domains are separate downloads, each with its own class names: plants, waste, sar and steel."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import format_list, normalize_identifier
from keras_disent.data.readers.file_listing import is_image_name, walk_directory
from keras_disent.data.storage.file_contents import make_file_store
from keras_disent.errors import UserError


class Domain(NamedTuple):
    """`pattern` matches the end of an image's path, and its group `name` is a key of `classes`, or else is skipped."""

    pattern: str
    classes: Mapping[str, str]


PLANT_CLASSES = {  # our name: PlantVillage's directory, PlantDoc's directory
    "apple scab": ("Apple___Apple_scab", "Apple Scab Leaf"),
    "apple rust": ("Apple___Cedar_apple_rust", "Apple rust leaf"),
    "apple healthy": ("Apple___healthy", "Apple leaf"),
    "blueberry healthy": ("Blueberry___healthy", "Blueberry leaf"),
    "cherry healthy": ("Cherry_(including_sour)___healthy", "Cherry leaf"),
    "corn gray leaf spot": ("Corn_(maize)___Cercospora_leaf_spot Gray_leaf_spot", "Corn Gray leaf spot"),
    "corn rust": ("Corn_(maize)___Common_rust_", "Corn rust leaf"),
    "corn leaf blight": ("Corn_(maize)___Northern_Leaf_Blight", "Corn leaf blight"),
    "grape black rot": ("Grape___Black_rot", "grape leaf black rot"),
    "grape healthy": ("Grape___healthy", "grape leaf"),
    "peach healthy": ("Peach___healthy", "Peach leaf"),
    "pepper bacterial spot": ("Pepper,_bell___Bacterial_spot", "Bell_pepper leaf spot"),
    "pepper healthy": ("Pepper,_bell___healthy", "Bell_pepper leaf"),
    "potato early blight": ("Potato___Early_blight", "Potato leaf early blight"),
    "potato late blight": ("Potato___Late_blight", "Potato leaf late blight"),
    "raspberry healthy": ("Raspberry___healthy", "Raspberry leaf"),
    "soybean healthy": ("Soybean___healthy", "Soyabean leaf"),
    "squash powdery mildew": ("Squash___Powdery_mildew", "Squash Powdery mildew leaf"),
    "strawberry healthy": ("Strawberry___healthy", "Strawberry leaf"),
    "tomato bacterial spot": ("Tomato___Bacterial_spot", "Tomato leaf bacterial spot"),
    "tomato early blight": ("Tomato___Early_blight", "Tomato Early blight leaf"),
    "tomato late blight": ("Tomato___Late_blight", "Tomato leaf late blight"),
    "tomato leaf mold": ("Tomato___Leaf_Mold", "Tomato mold leaf"),
    "tomato septoria leaf spot": ("Tomato___Septoria_leaf_spot", "Tomato Septoria leaf spot"),
    "tomato yellow leaf curl virus": ("Tomato___Tomato_Yellow_Leaf_Curl_Virus", "Tomato leaf yellow virus"),
    "tomato mosaic virus": ("Tomato___Tomato_mosaic_virus", "Tomato leaf mosaic virus"),
    "tomato healthy": ("Tomato___healthy", "Tomato leaf"),
}
WASTE_CLASSES = {name: name for name in ("cardboard", "glass", "metal", "paper", "plastic")}
SAR_CLASSES = {name: name for name in ("2s1", "bmp2", "btr70", "m1", "m2", "m35", "m548", "m60", "t72", "zsu23")}
CLASS_DIRECTORY = r"/(?P<name>[^/]+)/[^/]+"
DOMAINS = {
    # PlantVillage's repository also has each image in raw/grayscale and raw/segmented, and derived splits.
    ("plants", "lab"): Domain(
        rf"(/color|/PlantVillage[^/]*){CLASS_DIRECTORY}", {lab: name for name, (lab, _) in PLANT_CLASSES.items()}
    ),
    # "___" marks a PlantVillage directory, whose name may differ from PlantDoc's only in punctuation.
    ("plants", "field"): Domain(
        rf"/(train|test)(?!.*___[^/]*/){CLASS_DIRECTORY}", {field: name for name, (_, field) in PLANT_CLASSES.items()}
    ),
    ("waste", "studio"): Domain(rf"/dataset-resized{CLASS_DIRECTORY}", WASTE_CLASSES),
    ("waste", "landfill"): Domain(rf"/RealWaste{CLASS_DIRECTORY}", WASTE_CLASSES),
    # Every measured image has a synthetic one at the same pose, so the domains take different elevations.
    ("sar", "synthetic"): Domain(r"/qpm/synth/(?P<name>[^/]+)/[^/]*elevDeg_01[456]_[^/]+", SAR_CLASSES),
    ("sar", "measured"): Domain(r"/qpm/real/(?P<name>[^/]+)/[^/]*elevDeg_017_[^/]+", SAR_CLASSES),
    ("steel", "neu"): Domain(
        r"/NEU-DET/(.+/)?(?P<name>[^/]+)_\d+\.\w+",
        {"inclusion": "inclusion", "rolled-in_scale": "scale", "scratches": "scratch"},
    ),
    ("steel", "xsdd"): Domain(
        CLASS_DIRECTORY,
        {"slag inclusion": "inclusion", "oxide scale of temperature system": "scale", "surface scratch": "scratch"},
    ),
}


def read_domain(dataset_name: str, domain_name: str, directory: Path) -> ImageSet | None:
    """The domain's images of the shared classes, from the authors' files below `directory`. None if there are none."""
    domain = DOMAINS[dataset_name, domain_name]
    pattern = re.compile(f"(?:{domain.pattern})$", re.I)
    class_by_key = {normalize_identifier(name): class_name for name, class_name in domain.classes.items()}
    root = PurePosixPath("/", directory.resolve().name)
    paths, labels = [], []
    for file in filter(is_image_name, walk_directory(directory)):
        match = pattern.search(str(root / file))
        if match and (label := class_by_key.get(normalize_identifier(match["name"]))):
            paths.append(str(directory / file))
            labels.append(label)
    if not paths:
        return None
    if missing := [name for name, class_name in domain.classes.items() if class_name not in labels]:
        raise UserError(f"{directory} has no {dataset_name} ({domain_name}) images of {format_list(missing)}.")
    images = ImageSet.of(make_file_store(paths, f"{dataset_name}/{domain_name}"))
    return images.with_labels(labels).with_classes(list(domain.classes.values()))
