"""Self-training's parameters as option groups that a recipe saves. Names and defaults come from the signatures."""

import inspect
from collections.abc import Callable
from typing import Any

import pydantic

from keras_disent.options import Options
from keras_disent.self_training.feature_scaler import weigh_groups
from keras_disent.self_training.pseudo_labeler import PseudoLabeler


def create_options(name: str, function: Callable[..., Any], excluded: tuple[str, ...] = ()) -> Any:
    """An `Options` class with a non-negative field for each keyword-only parameter of `function`."""
    fields: dict[str, Any] = {
        parameter.name: (parameter.annotation, pydantic.Field(parameter.default, ge=0))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.name not in excluded
    }
    return pydantic.create_model(name, __base__=Options, __module__=__name__, **fields)


GroupSelectionSettings = create_options("GroupSelectionSettings", weigh_groups)
# DSR's `least_purity` setting is the excluded parameter.
SelfTrainingSettings = create_options("SelfTrainingSettings", PseudoLabeler, excluded=("min_neighbor_agreement",))
