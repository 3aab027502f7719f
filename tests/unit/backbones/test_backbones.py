import keras
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import keras_disent as kd
from keras_disent.backbones import backbone as backbone_module
from keras_disent.backbones.pretrained import BACKBONES
from tests.unit.dsr import tiny

pytestmark = pytest.mark.slow
PHOTOS, LABELS = tiny.make_photos(8, side=50)
DINO = {"backbone": "dinov2-small"}
TASK_ONLY = {"ablation": "source-only", "seed": 0}


def compute_dinov2_longhand(photos):
    w = {
        name.removeprefix("encoder.layer.0."): torch.tensor(value) for name, value in tiny.make_dinov2_weights().items()
    }

    def apply_dense(name, x):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def apply_layer_norm(name, x):
        return functional.layer_norm(x, [tiny.WIDTH], w[f"{name}.weight"], w[f"{name}.bias"], 1e-6)

    x = np.stack([Image.fromarray(photo).resize((tiny.SIZE,) * 2, Image.Resampling.BILINEAR) for photo in photos])
    x = torch.tensor((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float().permute(0, 3, 1, 2)
    projection = [w[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias")]
    positions = w["embeddings.position_embeddings"]
    grid = functional.interpolate(positions[:, 1:].mT.reshape(1, -1, 7, 7), size=3, mode="bicubic")
    x = (functional.conv2d(x, *projection, tiny.PATCH) + grid).flatten(2).mT
    x = torch.cat([(w["embeddings.cls_token"] + positions[:, :1]).expand(len(x), -1, -1), x], 1)
    heads = [apply_dense(f"attention.attention.{name}", apply_layer_norm("norm1", x)) for name in tiny.ATTENTION]
    x = x + w["layer_scale1.lambda1"] * apply_dense(
        "attention.output.dense", functional.scaled_dot_product_attention(*heads)
    )
    x = x + w["layer_scale2.lambda1"] * apply_dense(
        "mlp.fc2", functional.gelu(apply_dense("mlp.fc1", apply_layer_norm("norm2", x)))
    )
    x = apply_layer_norm("layernorm", x)
    return torch.cat([x[:, 0], x[:, 1:].mean(1)], 1).numpy()


def reload_model(model, directory):
    model.save(directory / "model.keras")
    return kd.zoo.load(directory / "model.keras")


def call_model(model, photos=PHOTOS):
    return keras.ops.convert_to_numpy(model(photos))


def test_dinov2_features_equal_a_longhand_forward_pass(backbone_hub):
    np.testing.assert_allclose(kd.DSR(**DINO).features(PHOTOS), compute_dinov2_longhand(PHOTOS), atol=1e-4)


def test_a_checkpoint_names_its_backbone_and_fetches_it_only_for_unseen_images(backbone_hub, tmp_path, monkeypatch):
    model = kd.DSR(2, seed=0, **DINO)
    expected = model.predict(PHOTOS)
    np.testing.assert_allclose(call_model(model), expected, atol=1e-3)
    loaded = reload_model(model, tmp_path)
    assert loaded.backbone.weights == []

    backbone_module._load_shared.cache_clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "another machine"))
    backbone_hub.downloads.clear()
    np.testing.assert_allclose(loaded.predict(PHOTOS), expected, atol=1e-6)
    assert backbone_hub.downloads == []

    # The backbone's first use is now inside a traced function.
    pixels = keras.Input((50, 50, 3), dtype="uint8")
    np.testing.assert_allclose(keras.Model(pixels, loaded(pixels)).predict_on_batch(PHOTOS), expected, atol=1e-3)
    assert backbone_hub.downloads == ["config.json", "model.safetensors"]


def test_a_self_contained_copy_needs_no_hub(backbone_hub, tmp_path, monkeypatch):
    model = kd.DSR(2, seed=0, **DINO)
    expected, whole = model.predict(PHOTOS), model.self_contained()
    monkeypatch.setattr(type(BACKBONES["dinov2-small"]), "download", None)
    np.testing.assert_allclose(reload_model(whole, tmp_path).predict(PHOTOS), expected, atol=1e-4)
    assert whole.backbone.weights and not whole.backbone.trainable_weights


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="SavedModel is TensorFlow's format")
def test_keras_own_export_includes_the_named_backbone(backbone_hub, tmp_path):
    import tensorflow as tf

    model = kd.DSR(2, seed=0, **DINO)
    model.export(tmp_path / "saved", input_signature=[keras.InputSpec("uint8", (None, None, None, 3))], verbose=False)
    saved = tf.saved_model.load(tmp_path / "saved")
    np.testing.assert_allclose(saved.serve(PHOTOS), model.predict(PHOTOS), atol=1e-3)


@pytest.mark.parametrize("fault", ["offline", "404", "cut", "html"])
def test_a_failed_download_is_one_error_and_leaves_nothing_bad(backbone_hub, fault):
    backbone = BACKBONES["dinov2-small"]
    backbone_hub.fault = fault
    with pytest.raises(kd.UserError, match="the backbone facebook/dinov2-small"):
        backbone.download()
    backbone_hub.fault = None
    directory = backbone.download()
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == tiny.make_dinov2_files()
    backbone_hub.fault = "offline"
    assert backbone.download() == directory


def test_an_own_backbone_stays_frozen_and_is_saved_inside(tmp_path):
    network = tiny.make_convnet(side=None)
    before = network.get_weights()
    model = kd.DSR(backbone=network, size=10, **TASK_ONLY)
    model.fit(PHOTOS, LABELS, epochs=30, verbose=0)
    np.testing.assert_equal(network.get_weights(), before)
    assert model.predict(PHOTOS).argmax(1).tolist() == LABELS.tolist()
    loaded = reload_model(model, tmp_path)
    assert loaded.input_size == 10
    np.testing.assert_allclose(call_model(loaded), model.predict(PHOTOS), atol=1e-3)


def test_fine_tuning_moves_the_backbone_at_its_own_rate(tmp_path):
    network = tiny.make_convnet()
    kernel, _, *normalisation = network.get_weights()
    model = kd.DSR(backbone=network, fine_tune=True, backbone_rate=0.1, seed=0)
    stale = model.features(PHOTOS)
    model.compile(optimizer=keras.optimizers.Adam(0.01))
    model.fit(
        kd.data.pair((PHOTOS, LABELS), PHOTOS[::-1] // 2, batch_size=8), verbose=0, validation_data=(PHOTOS, LABELS)
    )
    # Adam's first step is its learning rate, whatever the gradient's size.
    assert np.abs(network.get_weights()[0] - kernel).max() == pytest.approx(0.01 * 0.1, rel=0.01)
    np.testing.assert_equal(network.get_weights()[-2:], normalisation[-2:])
    assert not np.allclose(model.features(PHOTOS), stale)
    np.testing.assert_allclose(call_model(reload_model(model, tmp_path)), model.predict(PHOTOS), atol=1e-3)


def test_a_frozen_checkpoint_can_be_fine_tuned_and_then_holds_its_backbone(backbone_hub, tmp_path):
    frozen = kd.DSR(2, **TASK_ONLY, **DINO)
    expected = frozen.predict(PHOTOS)
    model = frozen.copy(frozen.settings.but(fine_tune=True, backbone_rate=1))
    np.testing.assert_allclose(model.predict(PHOTOS), expected, atol=1e-4)
    model.fit(PHOTOS, LABELS, batch_size=4, verbose=0)
    tuned = model.features(PHOTOS)
    assert np.abs(tuned - compute_dinov2_longhand(PHOTOS)).max() > 1e-3
    np.testing.assert_allclose(reload_model(model, tmp_path).features(PHOTOS), tuned, atol=1e-5)
    np.testing.assert_allclose(frozen.features(PHOTOS[:, ::-1]), compute_dinov2_longhand(PHOTOS[:, ::-1]), atol=1e-4)


@pytest.mark.parametrize("shape", [(8, 9, 3), (8, 8, 2), (3, 8, 8), (12,)])
def test_a_backbone_for_other_inputs_is_refused(shape):
    with pytest.raises(kd.UserError, match="square images"):
        kd.DSR(backbone=keras.Sequential([keras.Input(shape), keras.layers.Flatten()]))
