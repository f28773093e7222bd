"""Plain values and listed records, to and from JSON with the arrays kept aside.

Whatever JSON lacks is an object with a "$" key that names its kind. Decoding calls only the constructors listed here.
"""

import dataclasses
import datetime
import math
import sys
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import torch

from platelet.data.cells import is_instance
from platelet.engines.conjugate.gaussian.statistics import Squares
from platelet.engines.likelihood_summary import LikelihoodSummary
from platelet.errors import LimitError, NotApplicableError

MOST_NESTING = 32
DTYPES = (
    "bool",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
)
_RENAMED = {"ledger": "likelihood", "worlds": "samples"}
_TIMES = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}  # a datetime is also a date


def record_types(listed: Iterable[type]) -> dict[str, type]:
    """These records, and the dataclasses in which the built-in builders describe a table."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("platelet.models.")]
    own = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and dataclasses.is_dataclass(value) and value.__module__ == module.__name__
    ]
    return {kind.__name__: kind for kind in (*own, *listed)}


class Encoder:
    def __init__(self, records: Mapping[str, type]) -> None:
        self.records, self.arrays = records, bytearray()

    def __call__(self, value: Any, depth: int = 0) -> Any:
        """Raises NotApplicableError for a value that has no plain form."""
        _check_depth(depth)
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$": "float", "text": repr(value)}
        if isinstance(value, torch.Tensor):
            return self._array("tensor", value.detach().numpy())
        if isinstance(value, np.ndarray) and value.dtype.name in DTYPES:
            return self._array("array", value)
        if isinstance(value, list | tuple | range | set | frozenset | np.ndarray):
            items = [
                self(item, depth + 1)
                for item in (sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
            ]
            return {"$": "tuple", "items": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != "$" for key in value):
                return {key: self(item, depth + 1) for key, item in value.items()}
            return {"$": "dict", "items": [[self(k, depth + 1), self(v, depth + 1)] for k, v in value.items()]}
        if isinstance(value, LikelihoodSummary):
            return {"$": "likelihood", "parts": self(value.serialised(), depth + 1)}
        if dataclasses.is_dataclass(value) and self.records.get(type(value).__name__) is type(value):
            fields = {field.name: self(getattr(value, field.name), depth + 1) for field in dataclasses.fields(value)}
            return {"$": type(value).__name__, **fields}
        if is_instance(value, "scipy.sparse", "csr_array"):
            return {"$": "sparse", "parts": self([value.data, value.indices, value.indptr]), "shape": list(value.shape)}
        if is_instance(value, "platelet.networks", "Network"):
            return {"$": "network", "parts": self([value.states, value.parents, value.tables], depth + 1)}
        if isinstance(value, Decimal):
            return {"$": "decimal", "text": str(value)}
        for name, kind in _TIMES.items():
            if isinstance(value, kind):
                return {"$": name, "text": value.isoformat()}  # type: ignore[attr-defined]
        raise NotApplicableError(f"a {type(value).__name__} cannot be written without pickle")

    def _array(self, kind: str, array: np.ndarray) -> dict[str, Any]:
        start = len(self.arrays)
        self.arrays += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return {"$": kind, "dtype": array.dtype.name, "shape": list(array.shape), "start": start}


class Decoder:
    def __init__(self, records: Mapping[str, type], arrays: bytes) -> None:
        self.records, self.arrays = records, arrays
        self._unread = len(arrays)  # arrays do not overlap, so a small file cannot fill the memory

    def __call__(self, tree: Any, depth: int = 0) -> Any:
        _check_depth(depth)
        if isinstance(tree, list):
            return [self(item, depth + 1) for item in tree]
        if not isinstance(tree, dict):
            return tree
        match tree.get("$"):
            case "array":
                return self._array(tree)
            case "tensor":
                return torch.from_numpy(self._array(tree))
            case "tuple":
                return tuple(self(tree["items"], depth))
            case "dict":
                return {self(key, depth + 1): self(item, depth + 1) for key, item in tree["items"]}
            case "sparse":
                from scipy.sparse import csr_array

                matrix = csr_array(tuple(self(tree["parts"], depth + 1)), tuple(tree["shape"]))
                matrix.check_format()  # SciPy's compiled routines trust the indices
                return matrix
            case "network":
                from platelet.networks import Network

                return Network(*self(tree["parts"], depth + 1))
            case "likelihood":
                return LikelihoodSummary.restored(self(tree["parts"], depth + 1))
            case "float":
                return float(tree["text"])
            case "decimal":
                return Decimal(tree["text"])
            case kind if kind in _TIMES:
                return _TIMES[kind].fromisoformat(tree["text"])  # type: ignore[attr-defined]
        fields = {key: self(item, depth + 1) for key, item in tree.items() if key != "$"}
        if "$" not in tree:
            return fields
        if tree["$"] in ("Ledger", "Counts", "Squares"):
            return _from_format_1(tree["$"], fields)
        return self.records[_RENAMED.get(tree["$"], tree["$"])](**{_RENAMED.get(k, k): v for k, v in fields.items()})

    def _array(self, tree: dict[str, Any]) -> np.ndarray:
        dtype, shape = np.dtype(DTYPES[DTYPES.index(tree["dtype"])]), tree["shape"]
        self._unread -= math.prod(shape) * dtype.itemsize
        if self._unread < 0 or min(shape, default=0) < 0:
            raise ValueError("an array is larger than the file")
        stored = np.frombuffer(self.arrays, dtype.newbyteorder("<"), math.prod(shape), tree["start"])
        return stored.astype(dtype).reshape(shape)


def _from_format_1(kind: str, fields: dict[str, Any]) -> Any:
    if kind == "Ledger":
        fields["systems"] = fields.pop("tallies")
        return LikelihoodSummary.restored(fields)  # type: ignore[arg-type]
    names = {key: fields.pop(key) for key in ("latents", "priors")}
    if kind == "Counts":
        return {"family": "dirichlet", "arrays": {"totals": fields["counts"]}, **names}
    return {"family": "normal-wishart", "arrays": Squares.about(**fields).serialised(), **names}


def _check_depth(depth: int) -> None:
    if depth > MOST_NESTING:
        raise LimitError(f"A saved fit holds values nested at most {MOST_NESTING} deep. Flatten the model's arguments.")
