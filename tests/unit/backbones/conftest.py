from tests.unit.dsr.conftest import backbone_hub, empty_feature_cache  # noqa: F401
