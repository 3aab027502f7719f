"""The time and peak memory of `keras-disent predict` on one new image, once its graph is cached."""

import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import keras_disent as kd
from benchmarks.options import Hardware
from benchmarks.processes import KERAS_DISENT_COMMAND, run_process, use_empty_cache
from benchmarks.storage import write_result

DIGIT_CHECKPOINT, PHOTO_CHECKPOINT, ROUND_COUNT = "dicyr-digits", "dsr-pacs-photo-sketch", 3
TRANSFORMERS_SCRIPT = """
import sys, torch, transformers
from PIL import Image
model = transformers.SiglipVisionModel.from_pretrained(sys.argv[1])
with torch.inference_mode():
    model(**transformers.SiglipImageProcessor()(Image.open(sys.argv[2]), return_tensors="pt"))
"""


def measure_startup(hardware: Hardware) -> None:
    """Time `predict` on one digit beside importing Keras, and on one photo beside Transformers."""
    from keras_disent.backbones.pretrained import BACKBONES, DEFAULT

    backbone: Any = BACKBONES[DEFAULT]
    with tempfile.TemporaryDirectory() as directory, use_empty_cache():
        digit, photo = Path(directory, "digit.png"), Path(directory, "photo.jpg")
        Image.fromarray(kd.data.load("mnist_sample", "test").image(0)).save(digit)
        predict = [*KERAS_DISENT_COMMAND, "predict", f"--out={Path(directory, 'predictions.csv')}"]
        commands: dict[str, Sequence[str | Path]] = {
            "keras": [sys.executable, "-c", "import keras"],
            "digit": [*predict, DIGIT_CHECKPOINT, digit],
            "transformers": [sys.executable, "-c", TRANSFORMERS_SCRIPT, backbone.download(), photo],
            "photo": [*predict, PHOTO_CHECKPOINT, photo],
        }
        rounds = []
        for index in range(ROUND_COUNT + 1):  # a new photo each round, so that its features are not cached
            Image.fromarray(np.roll(load_sample_image("china.jpg"), index, 1)).save(photo)
            rounds.append({name: run_process(command) for name, command in commands.items()})
    usages = {
        name: {
            "first_seconds": rounds[0][name].seconds,
            "seconds": statistics.median(each[name].seconds for each in rounds[1:]),
            "megabytes": statistics.median(each[name].peak_megabytes for each in rounds[1:]),
        }
        for name in commands
    }
    write_result("speed/startup", hardware, usages=usages)
