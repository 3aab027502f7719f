"""DiCyR's task encoder in standard Keras layers, for the peer libraries and the plain-Keras reference."""

import keras

import keras_disent as kd
from keras_disent.layers.normalization import DomainBatchNormalization
from keras_disent.training.recipe import Recipe


def build_encoder_layers(recipe: Recipe) -> list[keras.Layer]:
    """Return untrained layers from pixels to task code, with shared instead of per-domain batch normalisation.

    A normalisation layer's name starts with `maps` before the `Flatten` layer, and with `vectors` after it.
    """
    model = kd.DiCyR(2, **recipe.model)
    model.build()
    layers, prefix = [], "maps"
    for index, layer in enumerate([*model.encoder.trunk.parts, *model.encoder.task_head.parts]):
        if isinstance(layer, keras.layers.Flatten):
            prefix = "vectors"
        if isinstance(layer, DomainBatchNormalization):
            layers.append(keras.layers.BatchNormalization(momentum=layer.momentum, name=f"{prefix}_{index}"))
        else:
            layers.append(type(layer).from_config(layer.get_config()))
    return layers
