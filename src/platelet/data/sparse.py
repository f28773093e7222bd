"""A SciPy sparse matrix as a column. It is made dense only for a use that needs every cell."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from platelet.data.column import Column, Origin


@dataclass(frozen=True, eq=False)
class SparseColumn(Column):
    matrix: Any = field(default=None, repr=False)  # CSR, in float64, with no repeated places and no stored zeros

    @staticmethod
    def read(name: str, matrix: Any, origin: Origin | None = None) -> "SparseColumn":
        from scipy.sparse import csr_array

        matrix = csr_array(matrix, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return SparseColumn(name, matrix.toarray, matrix.shape[0], origin or Origin(), None, matrix)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def is_text(self) -> bool:
        return False

    @property
    def declared_states(self) -> None:
        return None

    def missing(self) -> np.ndarray | None:
        return super().missing() if np.isnan(self.matrix.data).any() else None

    def take(self, rows: np.ndarray | slice, origin: Origin) -> Column:
        return SparseColumn.read(self.name, self.matrix[rows], origin)
