"""Disentangled domain adaptation for Keras 3. Names load on first use, so importing this starts no backend."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
