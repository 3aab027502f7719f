import dataclasses
import hashlib
import types

import pytest

from keras_disent.backbones.pretrained import BACKBONES
from tests.hub_server import serve_hub
from tests.unit.dsr import tiny


@pytest.fixture(autouse=True)
def empty_feature_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KERAS_DISENT_CACHE", str(tmp_path_factory.mktemp("features")))


@pytest.fixture
def backbone_hub(tmp_path_factory, monkeypatch):
    """A Hub on loopback whose siglip2-base and dinov2-small are tiny."""
    monkeypatch.setattr(
        "huggingface_hub.utils._http.time", types.SimpleNamespace(sleep=lambda seconds: None)
    )  # retries
    with serve_hub(tmp_path_factory.mktemp("backbones")) as server:
        for name, files, width in (
            ("siglip2-base", tiny.make_siglip_files(), 1),
            ("dinov2-small", tiny.make_dinov2_files(), 2),
        ):
            checksum = hashlib.sha256(b"".join(files.values())).hexdigest()
            backbone = dataclasses.replace(BACKBONES[name], sha256=checksum, size=tiny.SIZE, width=width * tiny.WIDTH)
            monkeypatch.setitem(BACKBONES, name, backbone)
            server.add(backbone.repository, files, backbone.revision)
            server.add(backbone.repository, {"config.json": b"A later commit, which must not be followed"})
        yield server
