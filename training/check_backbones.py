"""Compare each backbone's features with those of the Transformers library, on scikit-learn's two photographs.

    pip install transformers torch
    python training/check_backbones.py

The reference side does its own normalisation, from the publisher's configuration. It exits with 1 on a mismatch.
"""

import os

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_disent as kd
from benchmarks.processes import CPU_FLOAT32_ENVIRONMENT
from keras_disent.backbones.pretrained import BACKBONES, Pretrained

TOLERANCES = {"predict": 1e-4, "call": 1e-2}  # a call resizes inside the graph, where a few pixels round differently
PRETRAINED = {name: backbone for name, backbone in BACKBONES.items() if isinstance(backbone, Pretrained)}
TRANSFORMERS_REPOSITORIES = {"resnet50": "microsoft/resnet-50"}  # timm's a1 weights, in Transformers' format


def extract_reference_features(name: str, photographs: np.ndarray) -> np.ndarray:
    backbone = PRETRAINED[name]
    repository = TRANSFORMERS_REPOSITORIES.get(name, backbone.repository)
    resized = [Image.fromarray(p).resize((backbone.size,) * 2, Image.Resampling.BILINEAR) for p in photographs]
    processor = transformers.AutoImageProcessor.from_pretrained(repository)
    inputs = processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        network = transformers.AutoModel.from_pretrained(repository)
        outputs = getattr(network, "vision_model", network)(**inputs)
    parts = [outputs.pooler_output.flatten(1)]
    if name.startswith("dinov2"):
        parts.append(outputs.last_hidden_state[:, 1:].mean(1))
    return torch.cat(parts, 1).numpy()


def compute_text_error(backbone: Pretrained, sentences: list[str]) -> float:
    assert backbone.load_text_encoder
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone.repository)
    tokens = tokenizer(sentences, padding="max_length", max_length=64, return_tensors="pt").input_ids
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(backbone.repository).text_model(tokens).pooler_output.numpy()
    return float(
        np.linalg.norm(backbone.load_text_encoder(str(backbone.download()))(sentences) - expected)
        / np.linalg.norm(expected)
    )


def main() -> int:
    os.environ |= CPU_FLOAT32_ENVIRONMENT
    photographs = np.stack(load_sample_images().images)
    passed = True
    for name in PRETRAINED:
        model, expected = kd.DSR(backbone=name), extract_reference_features(name, photographs)
        for code_path, actual in ("predict", model.features(photographs)), ("call", model.network_inputs(photographs)):
            error = float(np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected))
            passed &= error < TOLERANCES[code_path]
            print(f"{name:<14}{code_path:<9}relative error {error:.1e}")
        if PRETRAINED[name].load_text_encoder:
            error = compute_text_error(PRETRAINED[name], ["a photo of a desk lamp.", "giraffe"])
            passed &= error < TOLERANCES["predict"]
            print(f"{name:<14}{'text':<9}relative error {error:.1e}")
    return int(not passed)


if __name__ == "__main__":
    raise SystemExit(main())
