"""The classifier alone, with its preprocessing and class names, for runtimes that have no Keras."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
