"""Image storage and decoding: stores, file formats, intensity scaling, downloads and the cache."""
