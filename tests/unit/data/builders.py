"""Builders of small synthetic datasets in the real file formats."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def make_noise(count, height=8, width=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3), np.uint8)


def encode_image(image, format="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, format, **options)
    return file.getvalue()


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_class_directories(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_file(root / str(label) / f"{index:04}.png", encode_image(image))
    return root


def make_parquet(images, labels=None, names=None, **columns):
    """The bytes of a Parquet file in the Hub's image layout."""
    features = {"image": {"_type": "Image"}}
    cells = [{"bytes": image if isinstance(image, bytes) else encode_image(image), "path": None} for image in images]
    columns["image"] = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    if labels is not None:
        columns["label"] = list(labels)
    if names:
        features["label"] = {"names": list(names), "_type": "ClassLabel"}
    file = io.BytesIO()
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), file)
    return file.getvalue()


def get_label_names(images):
    return [images.class_names[label] for label in images.labels]
