"""A frozen backbone in 8 bits, run by ONNX Runtime. Its graph is cached, so only the first use imports Keras."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from keras_disent.data.storage.cache import get_or_create_bytes
from keras_disent.files import hash_source_files
from keras_disent.runtime.onnx_runtime import create_session
from keras_disent.runtime.threads import count_cores

INPUT, OUTPUT = "pixels", "backbone_output"


@functools.cache
def get_quantized_extractor(name: str, identity: str) -> Callable[[np.ndarray], np.ndarray]:
    """The function from uint8 pixels to the output of the backbone `name`. Its first call loads the graph.

    Args:
        name: A key of `BACKBONES`.
        identity: That backbone's `identity`.
    """
    run_batch: Callable[[np.ndarray], np.ndarray] | None = None

    def extract(pixels: np.ndarray) -> np.ndarray:
        nonlocal run_batch
        if run_batch is None:
            key = f"8-bit graph {identity} {hash_source_files(Path(__file__).parent)}"
            run_batch = open_graph(get_or_create_bytes(key, lambda: _build_graph(name)), len(pixels))
        return run_batch(pixels)

    return extract


def open_graph(graph: bytes, batch_size: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function that runs `graph` on each image of a batch separately, so that its quantization is its own.

    One core per image is fastest. An image gets several if there are more cores than `batch_size`.
    """
    core_count = count_cores()
    thread_count = max(1, core_count // batch_size)
    session, executor = create_session(graph, thread_count), ThreadPoolExecutor(core_count // thread_count)

    def run_image(image: np.ndarray) -> np.ndarray:
        return session.run([OUTPUT], {INPUT: image[None].astype("float32")})[0]

    return lambda batch: np.vstack(list(executor.map(run_image, batch)))


def _build_graph(name: str) -> bytes:
    from keras_disent.backbones.onnx_translation import translate_network
    from keras_disent.backbones.pretrained import BACKBONES

    backbone = BACKBONES[name]
    assert backbone.list_quantizable_layers
    network = backbone.load()
    return translate_network(network, backbone.list_quantizable_layers(network)).SerializeToString()
