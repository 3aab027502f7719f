"""Validated, immutable options: the base of model settings and recipes."""

from collections.abc import Mapping
from typing import Any, Self

import pydantic

from keras_disent.errors import UserError, make_unknown_name_error


class Options(pydantic.BaseModel):
    """A group of options in which an unknown key is an error that names the nearest known one."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise make_unknown_name_error("option", key, cls.model_fields)
        return values

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """Validate `layers`, merged so that later mappings override earlier ones."""
        try:
            return cls.model_validate(merge(*layers))
        except pydantic.ValidationError as error:
            problems = error.errors()
            first = next((problem for problem in problems if problem["type"] == "value_error"), problems[0])
            key = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            raise UserError(f"Option {key}: {cause}" if key else cause) from None

    def but(self, **changes: Any) -> Self:
        """A copy with `changes` applied, like `dataclasses.replace`. Nested groups are merged, not replaced."""
        return self.of(self.model_dump(), changes)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings. Later mappings override earlier ones."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                value = merge(merged[key], value)
            merged[key] = value
    return merged
