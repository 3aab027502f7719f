"""The default backbone in 8 bits: its accuracy cost, and its throughput beside other libraries."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import keras_disent as kd
from benchmarks.options import DataDirectory, Hardware
from benchmarks.processes import time_interleaved, use_empty_cache
from benchmarks.storage import RESULTS_DIRECTORY, write_result
from keras_disent.data.sampling import sample
from keras_disent.files import write_json
from keras_disent.self_training.neighbors import l2_normalize

IMAGES_PER_CHECKPOINT, TIMED_IMAGE_COUNT = 150, 8
PHONE_WIDTH, PHONE_HEIGHT = 4000, 3000


def measure_quantization(data_dir: DataDirectory = None) -> None:
    """Score each checkpoint that has a backbone on a sample of its test set, in float32 and in 8 bits."""
    rows = {}
    for record in kd.zoo.list():
        if not (record.backbone and record.test_data):
            continue
        model = kd.zoo.load(record.name)
        images = sample(kd.data.load(record.test_data.name, record.test_data.split, data_dir), IMAGES_PER_CHECKPOINT)
        labels, predictions = images.with_classes(model.class_names).labels, {}
        for precision, use_float32 in ("float32", "1"), ("8-bit", "0"):
            os.environ["KERAS_DISENT_FLOAT32"] = use_float32
            predictions[precision] = model.predict(images).argmax(1)
        rows[record.name] = {precision: float(np.mean(each == labels)) for precision, each in predictions.items()}
        rows[record.name]["equal"] = float(np.mean(predictions["float32"] == predictions["8-bit"]))
        print(record.name, rows[record.name], flush=True)
    write_json(RESULTS_DIRECTORY / "speed/quantization.json", {"images": IMAGES_PER_CHECKPOINT, "checkpoints": rows})


def measure_throughput(hardware: Hardware, data_dir: DataDirectory = None) -> None:
    """Time each library from the same JPEG files, and compare its features with Transformers'. Loading is not timed."""
    photos, model = sample(kd.data.load("office31", "webcam", data_dir), TIMED_IMAGE_COUNT), kd.DSR()
    # Without noise, an enlarged photo compresses to a fifth of a real one's size.
    noise = np.random.default_rng(0).normal(0, 4, (PHONE_HEIGHT, PHONE_WIDTH, 1))
    with tempfile.TemporaryDirectory() as root:
        (small := Path(root, "small")).mkdir()
        (phone := Path(root, "phone")).mkdir()
        for index in range(TIMED_IMAGE_COUNT):
            photo = Image.fromarray(photos.image(index))
            photo.save(small / f"{index}.jpg", quality=90)
            enlarged = np.asarray(photo.resize((PHONE_WIDTH, PHONE_HEIGHT))) + noise
            Image.fromarray(enlarged.clip(0, 255).astype("uint8")).save(phone / f"{index}.jpg", quality=90)
        extractors = {"transformers": load_transformers(), "ours": use_empty_cache()(model.features)}
        cases = [(name, directory) for directory in (small, phone) for name in extractors]
        extractors |= (other_runtimes := load_other_runtimes(Path(root)))
        cases[2:2] = [(name, small) for name in other_runtimes]
        features = {}

        def extract(name: str, directory: Path) -> None:
            features[name, directory] = l2_normalize(extractors[name](directory))

        times = time_interleaved(3, *(functools.partial(extract, *case) for case in cases))
    rows = [
        {
            "library": name,
            "files": directory.name,
            "rate": TIMED_IMAGE_COUNT / seconds,
            "cosine": float((features[name, directory] * features["transformers", directory]).sum(1).mean()),
        }
        for (name, directory), seconds in zip(cases, times, strict=True)
    ]
    write_result("speed/backbone", hardware, rows=rows)


def load_transformers() -> Callable[[Path], np.ndarray]:
    """The function from a directory of photos to their pooled features, by Transformers in float32."""
    import torch
    import transformers

    from keras_disent.backbones.pretrained import BACKBONES, DEFAULT

    pretrained: Any = BACKBONES[DEFAULT]
    model = transformers.SiglipVisionModel.from_pretrained(pretrained.download()).eval()
    processor = transformers.SiglipImageProcessor(resample=Image.Resampling.BILINEAR)

    @torch.inference_mode()
    def extract(directory: Path) -> np.ndarray:
        images = [Image.open(path) for path in sorted(directory.iterdir())]
        return model(**processor(images, return_tensors="pt")).pooler_output.numpy()

    return extract


def load_other_runtimes(directory: Path) -> dict[str, Callable[[Path], np.ndarray]]:
    """The same function by ONNX Runtime's own quantizer and by OpenVINO, on our float32 graph."""
    import onnx
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    from keras_disent.backbones.onnx_translation import translate_network
    from keras_disent.backbones.pretrained import BACKBONES, DEFAULT
    from keras_disent.backbones.quantized_extractor import open_graph

    pretrained, graph, quantized = BACKBONES[DEFAULT], directory / "float32.onnx", directory / "int8.onnx"
    onnx.save(translate_network(pretrained.load(), []), graph)
    quantize_dynamic(graph, quantized, ["MatMul"], per_channel=True, reduce_range=True)
    compiled = openvino.Core().compile_model(graph, "CPU")

    def read_and_run(run: Callable[[np.ndarray], np.ndarray], photo_directory: Path) -> np.ndarray:
        return run(kd.data.read(photo_directory).pixels(pretrained.size).astype("float32"))[:, : pretrained.width]

    return {
        "quantize_dynamic": functools.partial(read_and_run, open_graph(quantized.read_bytes(), TIMED_IMAGE_COUNT)),
        "openvino": functools.partial(read_and_run, lambda pixels: compiled(pixels)[0]),
    }
