"""The registry of methods, by name."""

import pkgutil
from typing import TYPE_CHECKING

from keras_disent.errors import UserError, make_unknown_name_error

if TYPE_CHECKING:
    from keras_disent.models.base import Disentangler

METHODS = {
    "dann": "keras_disent.models.dann:DANN",
    "dicyr": "keras_disent.models.dicyr.model:DiCyR",
    "dsr": "keras_disent.models.dsr.model:DSR",
}


def get_model_class(method: str) -> "type[Disentangler]":
    """Import the class of `method`: a key of `METHODS`, or the `package>Class` name that Keras has registered."""
    if method in METHODS:
        return pkgutil.resolve_name(METHODS[method])
    if ">" not in method:
        raise make_unknown_name_error("method", method, METHODS)
    import keras

    from keras_disent.models.base import Disentangler

    model_class = keras.saving.get_registered_object(method)
    if not (isinstance(model_class, type) and issubclass(model_class, Disentangler)):
        raise UserError(f"No model class is registered as {method[:80]!r}. In Python, first import its module.")
    return model_class


def get_method_name(registered: str) -> str:
    """The name that `get_model_class` takes, for the class that Keras has registered as `registered`."""
    built_in_methods = {
        f"keras_disent>{import_path.rpartition(':')[2]}": method for method, import_path in METHODS.items()
    }
    if ">" not in registered:
        raise UserError(f"Decorate the class {registered[:80]!r} with keras.saving.register_keras_serializable().")
    return built_in_methods.get(registered, registered)
