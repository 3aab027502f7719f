"""SigLIP 2's towers against the same written with PyTorch's own layers."""

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import torch
from PIL import Image
from torch.nn import functional

import keras_disent as kd
from keras_disent.backbones import backbone as backbone_module
from keras_disent.backbones import siglip
from keras_disent.backbones.backbone import Backbone
from keras_disent.backbones.onnx_translation import translate_network
from keras_disent.backbones.pretrained import BACKBONES, DEFAULT
from keras_disent.backbones.quantized_extractor import open_graph
from keras_disent.runtime import devices
from tests.unit.dsr import tiny

pytestmark = pytest.mark.slow
WEIGHTS = {name: torch.tensor(value) for name, value in tiny.make_siglip_weights().items()}
PHOTOS = tiny.make_photos(4, side=tiny.SIZE)[0]


def apply_dense(name, x):
    return functional.linear(x, WEIGHTS[f"{name}.weight"], WEIGHTS[f"{name}.bias"])


def apply_layer_norm(name, x):
    return functional.layer_norm(x, [tiny.WIDTH], WEIGHTS[f"{name}.weight"], WEIGHTS[f"{name}.bias"], 1e-6)


def apply_mlp(name, x):
    return apply_dense(f"{name}.fc2", functional.gelu(apply_dense(f"{name}.fc1", x), approximate="tanh"))


def encode_tokens(tower, x):
    x, block = x + WEIGHTS[f"{tower}.embeddings.position_embedding.weight"], f"{tower}.encoder.layers.0"
    parts = (
        apply_dense(f"{block}.self_attn.{part}_proj", apply_layer_norm(f"{block}.layer_norm1", x)) for part in "qkv"
    )
    mixed = functional.scaled_dot_product_attention(*(part.unflatten(2, (2, -1)).transpose(1, 2) for part in parts))
    x = x + apply_dense(f"{block}.self_attn.out_proj", mixed.transpose(1, 2).flatten(2))
    return x + apply_mlp(f"{block}.mlp", apply_layer_norm(f"{block}.layer_norm2", x))


def compute_image_longhand():
    kernel = [WEIGHTS[f"vision_model.embeddings.patch_embedding.{part}"] for part in ("weight", "bias")]
    x = functional.conv2d(torch.tensor(PHOTOS / 127.5 - 1).float().permute(0, 3, 1, 2), *kernel, tiny.PATCH)
    tokens = encode_tokens("vision_model", x.flatten(2).mT)
    x, head = apply_layer_norm("vision_model.post_layernorm", tokens), "vision_model.head"
    attention = torch.nn.MultiheadAttention(tiny.WIDTH, 2, batch_first=True)
    attention.load_state_dict({name: WEIGHTS[f"{head}.attention.{name}"] for name in attention.state_dict()})
    x = attention(WEIGHTS[f"{head}.probe"].expand(len(x), -1, -1), x, x)[0][:, 0]
    pooled = x + apply_mlp(f"{head}.mlp", apply_layer_norm(f"{head}.layernorm", x))
    mean, deviation = tokens.mean(1), tokens.std(1, correction=0)  # its one block is the deep and the middle one
    return torch.cat([pooled, mean, deviation, mean, mean, deviation], 1).detach().numpy()


def compile_network(network, quantized_layers):
    return open_graph(translate_network(network, quantized_layers).SerializeToString(), batch_size=1)


def test_image_features_in_either_precision_are_cached_apart(backbone_hub, monkeypatch, caplog):
    result = {}
    for quick in True, False:
        monkeypatch.setenv("KERAS_DISENT_FLOAT32", str(int(not quick)))
        result[quick] = kd.DSR().features(PHOTOS)
    np.testing.assert_allclose(result[False], compute_image_longhand()[:, : tiny.WIDTH], atol=1e-4)
    assert 1e-4 < np.abs(result[True] - result[False]).max() < 0.1
    assert caplog.text.count("1,505 MB") == 1


def test_the_translated_graph_is_exact_but_for_its_rounded_layers_and_an_image_is_rounded_alone(backbone_hub):
    network = BACKBONES[DEFAULT].load()
    layers, expected = siglip.list_block_layers(network), compute_image_longhand()
    assert len(layers) == 6
    np.testing.assert_allclose(compile_network(network, [])(PHOTOS), expected, atol=1e-4)
    for layer in layers:
        rounded = compile_network(network, [layer])(PHOTOS)
        assert 1e-5 < np.abs(rounded - expected).max() < 0.1
    run = compile_network(network, layers)
    np.testing.assert_array_equal(run(PHOTOS)[2:3], run(PHOTOS[2:3]))
    layers[0].kernel.assign(0 * layers[0].kernel)
    np.testing.assert_allclose(compile_network(network, layers[:1])(PHOTOS), network(PHOTOS * 1.0), atol=1e-4)


@pytest.mark.parametrize("names", [("deep", "pixels"), ("pooled", "middle"), ("pixels",)])
def test_selected_groups_are_the_same_from_the_cache_and_in_the_graph(backbone_hub, monkeypatch, names):
    monkeypatch.setenv("KERAS_DISENT_FLOAT32", "1")
    backbone = Backbone(DEFAULT, None)
    backbone.group_names = names
    groups = dict(zip(("pooled", "deep", "middle"), np.split(compute_image_longhand(), [8, 32], 1), strict=True))
    thumbnails = np.stack([Image.fromarray(photo).resize((32, 32), Image.Resampling.BILINEAR) for photo in PHOTOS])
    grey = (thumbnails @ [0.299, 0.587, 0.114]).reshape(len(PHOTOS), -1)
    groups["pixels"] = grey / np.linalg.norm(grey, axis=1, keepdims=True)
    expected = np.hstack([groups[name] for name in names])
    np.testing.assert_allclose(backbone.extract_features(kd.data.as_image_set(PHOTOS)), expected, atol=1e-4)
    np.testing.assert_allclose(backbone.embed_raw_images(PHOTOS), expected, atol=1e-4)


def test_an_export_computes_its_groups_and_the_targets_shift_from_pixels(backbone_hub, tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_DISENT_FLOAT32", "1")
    model, (source, labels) = kd.DSR(seed=0, group_selection={"min_weight": 0}), tiny.make_photos(12, side=tiny.SIZE)
    model.prepare(kd.data.pair((source, labels), target := source // 2 + 100))
    assert len(model.feature_groups) == 4
    model.normalisation.target_shift.assign(model.features(target).mean(0) - model.normalisation.centre.numpy())
    run = kd.export.FORMATS["onnx"].open(kd.export.save(model, tmp_path / "model.onnx"))
    np.testing.assert_allclose(run(target)["probabilities"], model.predict(target), atol=1e-3)


def test_on_a_gpu_features_are_in_bfloat16_and_batches_have_one_shape(backbone_hub, monkeypatch):
    monkeypatch.setattr("keras_disent.runtime.devices.find_gpu", lambda: devices.GPU("A100", 8))
    error = np.abs(kd.DSR().features(PHOTOS) - compute_image_longhand()[:, : tiny.WIDTH]).max()
    assert 1e-4 < error < 0.1
    shapes = []
    extract = backbone_module._load_shared(BACKBONES[DEFAULT], "bfloat16")[1]
    recording = None, lambda pixels: shapes.append(pixels.shape) or extract(pixels)
    monkeypatch.setattr(backbone_module, "_load_shared", lambda *_: recording)
    assert len(kd.DSR().features(tiny.make_photos(130, seed=1)[0])) == 130
    assert shapes == [(128, tiny.SIZE, tiny.SIZE, 3)] * 2


def test_the_command_line_and_an_export_of_the_same_precision_agree(backbone_hub, tmp_path, monkeypatch, command):
    """The command line runs the backbone in 8 bits, so its confidence differs from that of a float32 export."""
    model, (source, labels) = kd.DSR(seed=0), tiny.make_photos(24, side=tiny.SIZE)
    model.prepare(data := kd.data.pair((source, labels), target := source // 2 + 100))
    model.calibrate(data)
    model.save(path := tmp_path / "model.keras")
    np.savez(tmp_path / "target.npz", images=target)
    columns = {}
    for quantize in "int8", None:
        monkeypatch.setenv("KERAS_DISENT_FLOAT32", "0" if quantize else "1")
        command("predict", path, tmp_path / "target.npz", "--out", tmp_path / "predictions.csv")
        columns[quantize] = pd.read_csv(tmp_path / "predictions.csv")[["confidence", "novelty"]].to_numpy()
        export = kd.export.save(path, tmp_path / "m.onnx", outputs=["probabilities", "novelty"], quantize=quantize)
        outputs = kd.export.FORMATS["onnx"].open(export)(target)
        actual = np.stack([outputs["probabilities"].max(1), outputs["novelty"]], 1)
        np.testing.assert_allclose(actual, columns[quantize], atol=3e-4)  # the CSV has four decimals
    assert np.abs(columns["int8"] - columns[None]).max() > 1e-3


def test_text_features(backbone_hub):
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=tiny.train_tokenizer())
    tokens = [*tokenizer.encode("a red cat"), siglip.END_TOKEN]
    x = WEIGHTS["text_model.embeddings.token_embedding.weight"][tokens + [0] * (siglip.TOKEN_COUNT - len(tokens))]
    expected = apply_dense(
        "text_model.head", apply_layer_norm("text_model.final_layer_norm", encode_tokens("text_model", x[None]))[:, -1]
    )
    result = siglip.load_text_encoder(str(BACKBONES[DEFAULT].download()))(["A red Cat", "cat " * 99])
    np.testing.assert_allclose(result[:1], expected, atol=1e-4)


def test_the_last_blocks_train_from_cached_activations_and_the_rest_stays(backbone_hub, tmp_path):
    model = kd.DSR(fine_tune=True, trainable_blocks=1, backbone_rate=1, seed=0)
    np.testing.assert_allclose(model.features(PHOTOS), compute_image_longhand()[:, : tiny.WIDTH], atol=0.02)
    patches, block = model.backbone.network.layers[2], model.backbone.network.get_layer("encoder_layers_0_mlp_fc1")
    patch_kernel, block_kernel = patches.kernel.numpy(), block.kernel.numpy()
    model.compile(run_eagerly=True)
    model.fit(kd.data.pair(tiny.make_photos(8), PHOTOS, batch_size=4), verbose=0)
    assert np.array_equal(patches.kernel.numpy(), patch_kernel) and not np.allclose(block.kernel.numpy(), block_kernel)
    model.copy().save(tmp_path / "model.keras")
    loaded = kd.zoo.load(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.backbone.embed_raw_images(PHOTOS), model.features(PHOTOS), atol=0.02)
    np.testing.assert_allclose(loaded.predict(PHOTOS), model.predict(PHOTOS), atol=1e-5)


def test_a_fine_tuned_one_is_saved_whole(backbone_hub, tmp_path):
    result = kd.adapt(tiny.make_photos(8), PHOTOS, backbone=DEFAULT, steps=2, changes={"model": {"fine_tune": True}})
    assert result.recipe.training.batch_size == 8 and result.model.settings.augment.zoom
    result.model.save(tmp_path / "model.keras")
    tuned = result.model.features(PHOTOS)
    assert np.abs(tuned - compute_image_longhand()[:, : tiny.WIDTH]).max() > 1e-4
    np.testing.assert_allclose(kd.zoo.load(tmp_path / "model.keras").features(PHOTOS), tuned, atol=1e-5)
