"""Image sets: the ImageSet type, readers for every DATA form, and the catalogue of benchmark datasets."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
