"""Tiny test doubles: DINOv2 and SigLIP 2 in the Hub format, a Keras backbone, and synthetic features and images."""

import functools
import io
import json

import keras
import numpy as np
import safetensors.numpy
import sentencepiece

WIDTH, PATCH, SIZE = 8, 14, 42
ATTENTION = ("query", "key", "value")


def make_dinov2_weights():
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + 7 * 7, WIDTH),
        "encoder.layer.0.layer_scale1.lambda1": (WIDTH,),
        "encoder.layer.0.layer_scale2.lambda1": (WIDTH,),
    }
    dense = ["mlp.fc1", "mlp.fc2", "attention.output.dense", *(f"attention.attention.{n}" for n in ATTENTION)]
    kernels = {f"encoder.layer.0.{name}": (WIDTH, WIDTH) for name in dense}
    kernels |= dict.fromkeys(["encoder.layer.0.norm1", "encoder.layer.0.norm2", "layernorm"], (WIDTH,))
    kernels["embeddings.patch_embeddings.projection"] = (WIDTH, 3, PATCH, PATCH)
    for name, shape in kernels.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (WIDTH,)}
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.02 if len(s) == 4 else 0.5, s).astype("float32") for name, s in shapes.items()}


def make_dinov2_files():
    config = {
        "model_type": "dinov2",
        "image_size": 7 * PATCH,
        "patch_size": PATCH,
        "hidden_size": WIDTH,
        "mlp_ratio": 1,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "layerscale_value": 1.0,
        "use_swiglu_ffn": False,
        "hidden_dropout_prob": 0.0,
        "drop_path_rate": 0.0,
    }
    return {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": safetensors.numpy.save(make_dinov2_weights()),
    }


def make_siglip_weights():
    shapes = {
        "vision_model.embeddings.position_embedding.weight": (9, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.position_embedding.weight": (64, WIDTH),
        "text_model.embeddings.token_embedding.weight": (40, WIDTH),
    }
    block = ["layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2", *(f"self_attn.{n}_proj" for n in (*"qkv", "out"))]
    ends = {
        "vision_model": ["post_layernorm", "head.layernorm", "head.attention.out_proj", "head.mlp.fc1", "head.mlp.fc2"],
        "text_model": ["final_layer_norm", "head"],
    }
    names = [f"{tower}.{n}" for tower, end in ends.items() for n in (*(f"encoder.layers.0.{n}" for n in block), *end)]
    kernels = {name: (WIDTH,) if "norm" in name else (WIDTH, WIDTH) for name in names}
    for name, shape in (kernels | {"vision_model.embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (WIDTH,)}
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.02 if len(s) == 4 else 0.5, s).astype("float32") for name, s in shapes.items()}


@functools.cache
def train_tokenizer():
    options = {"model_type": "char", "vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
    sentences = iter(["a photo of a red cat or a blue dog."])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=(file := io.BytesIO()), **options
    )
    return file.getvalue()


def make_siglip_files():
    tower = {"num_hidden_layers": 1, "num_attention_heads": 2}
    return {
        "config.json": json.dumps({"vision_config": tower, "text_config": tower}).encode(),
        "model.safetensors": safetensors.numpy.save(make_siglip_weights()),
        "tokenizer.model": train_tokenizer(),
    }


def make_convnet(scale=1 / 255, side=8):
    """Its output is a map, which DSR must average."""
    convolution = keras.layers.Conv2D(6, 3, kernel_initializer=keras.initializers.GlorotUniform(0))
    layers = [keras.layers.Rescaling(scale), convolution, keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input((side, side, 3)), *layers])


def make_photos(count, classes=2, seed=0, side=12):
    """Noise in which the class is the brightest colour."""
    labels = np.arange(count) % classes
    noise = np.random.default_rng(seed).integers(0, 100, (count, side, side, 3))
    return (noise + 150 * np.eye(3)[labels][:, None, None]).astype("uint8"), labels


def make_blobs(labels, shift=0.0, seed=0, width=24):
    """Gaussian clusters, one a class. `shift` moves them all towards class 0, and along an axis of its own."""
    centers = 4 * np.eye(width)
    noise = np.random.default_rng(seed).normal(0, 0.6, (len(labels), width))
    return (centers[labels] + shift * (centers[0] + centers[-1]) + noise).astype("float32"), np.asarray(labels)
