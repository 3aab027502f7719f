"""The default backbone's throughput from JPEG files on a GPU, beside Transformers in bfloat16. Weights are random."""

import dataclasses
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_disent as kd
from benchmarks.processes import time_interleaved, use_empty_cache
from keras_disent.backbones.backbone import GPU_BATCH_SIZE, Backbone
from keras_disent.backbones.pretrained import BACKBONES, DEFAULT, Pretrained
from keras_disent.data.storage.stores import MAX_DECODING_THREADS
from keras_disent.files import write_json

NAME, IMAGE_COUNT, IMAGE_SIZE = "random-siglip", 4096, 256


class LocalBackbone(Pretrained):
    """A backbone whose `repository` is a directory."""

    def download(self) -> Path:
        return Path(self.repository)


def measure_backbone() -> dict[str, float]:
    """Return each library's images a second, and the lowest cosine between their features of one image."""
    import safetensors.torch
    import torch
    import transformers

    reference = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).eval()
    processor = transformers.SiglipImageProcessor(resample=Image.Resampling.BILINEAR)
    with tempfile.TemporaryDirectory() as weights_directory, tempfile.TemporaryDirectory() as image_directory:
        state = {f"vision_model.{key.removeprefix('vision_model.')}": w for key, w in reference.state_dict().items()}
        safetensors.torch.save_file(state, Path(weights_directory, "model.safetensors"))
        write_json(Path(weights_directory, "config.json"), {"vision_config": {}})
        fields = {field.name: getattr(BACKBONES[DEFAULT], field.name) for field in dataclasses.fields(Pretrained)}
        BACKBONES[NAME] = dataclasses.replace(LocalBackbone(**fields), repository=weights_directory, sha256=NAME)
        loader: Iterable[torch.Tensor] = torch.utils.data.DataLoader(
            write_crops(Path(image_directory)),  # type: ignore[arg-type]
            GPU_BATCH_SIZE,
            collate_fn=lambda paths: processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values,
            num_workers=MAX_DECODING_THREADS,
            persistent_workers=True,
            pin_memory=True,
        )
        reference.to("cuda", torch.bfloat16)
        features: dict[str, Any] = {}

        @torch.inference_mode()
        def run_transformers() -> None:
            batches = [reference(batch.to("cuda", torch.bfloat16, non_blocking=True)).pooler_output for batch in loader]
            features["transformers"] = torch.cat(batches).float().cpu().numpy()

        def run_ours() -> None:
            with use_empty_cache():
                features["ours"] = Backbone(NAME, None).extract_features(kd.data.read(image_directory))

        reference_seconds, seconds = time_interleaved(3, run_transformers, run_ours)
    ours, theirs = (values / np.linalg.norm(values, axis=1, keepdims=True) for values in features.values())
    return {
        "transformers": IMAGE_COUNT / reference_seconds,
        "ours": IMAGE_COUNT / seconds,
        "cosine": float((ours * theirs).sum(1).min()),
    }


def write_crops(directory: Path) -> list[Path]:
    """Write distinct crops of scikit-learn's sample photographs as JPEG files, and return their paths in order."""
    photos, paths = load_sample_images().images, [directory / f"{index:05}.jpg" for index in range(IMAGE_COUNT)]
    for index, path in enumerate(paths):
        top, left = divmod(index, 64)
        Image.fromarray(photos[index % 2][top : top + IMAGE_SIZE, left : left + IMAGE_SIZE]).save(path, quality=90)
    return paths
