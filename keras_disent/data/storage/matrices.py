"""A store that holds a feature matrix instead of images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_disent.data.labels import format_list
from keras_disent.data.storage.stores import Store
from keras_disent.errors import UserError


class MatrixStore(Store):
    """An `(n, width)` array, nested list or DataFrame. `paths` names its rows, if they came from other sets."""

    def __init__(self, table: Any, name: str, paths: Sequence[str] = ()) -> None:
        self._paths = paths
        self.name, self.columns = name, tuple(map(str, getattr(table, "columns", ())))
        try:
            self.matrix = np.asarray(table, "float32")
        except (ValueError, TypeError) as error:
            hint = " For images, give it a `path` column, or pass (images, labels)." if self.columns else ""
            raise UserError(f"{name} must hold only numbers, as many in every row ({error}).{hint}") from None
        if self.matrix.ndim != 2 or not self.matrix.shape[1]:
            raise UserError(f"{name} must have shape (n, features), not {self.matrix.shape}.")
        if len(set(self.columns)) < len(self.columns):
            raise UserError(f"{name} has two columns with the same name.")
        if not (finite := np.isfinite(self.matrix)).all():
            row, column = divmod(int(finite.argmin()), finite.shape[1])
            column_name = repr(self.columns[column]) if self.columns else column
            raise UserError(f"{name} holds NaN or infinity, first in row {row}, column {column_name}.")

    def get_path(self, row: int) -> str:
        return self._paths[row] if self._paths else super().get_path(row)

    def __len__(self) -> int:
        return len(self.matrix)

    def get_image(self, row: int) -> np.ndarray:
        raise UserError(f"{self.name} is a matrix of features, {self.matrix.shape}, but this needs images.")

    def get_content(self, row: int) -> bytes:
        return self.matrix[row].tobytes()

    def get_features(self, rows: np.ndarray, columns: Sequence[str]) -> np.ndarray:
        if not (columns and self.columns):
            return self.matrix[rows]
        column_indices = {name: index for index, name in enumerate(self.columns)}
        if missing := [name for name in columns if name not in column_indices]:
            raise UserError(f"{self.name} lacks the column {format_list(missing)}, which the source has.")
        return self.matrix[np.ix_(rows, np.array([column_indices[name] for name in columns]))]
