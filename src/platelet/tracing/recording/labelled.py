"""Codes that know their labels, so that a model may write `group == "drug"`. To PyTorch that is just False."""

import dis
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.errors import ModelError, did_you_mean
from platelet.ir import operations
from platelet.ir.graph import flatten
from platelet.torch_hooks import version_of

_KEEP_CODES = operations.SAME_CELLS | {"getitem", "select", "index_select", "unbind", "float"}
_GIVE_CODES = {"item", "tolist", "numpy", "array", "int"}
_LIBRARIES = ("platelet.", "torch.", "pyro.", "numpy.", "pandas.")


@dataclass(eq=False)
class Codebook:
    """The labels of an argument or a site, in the order of their codes."""

    name: str
    labels: tuple[Any, ...]
    consulted: set[str] = field(default_factory=set)
    readers: set[CodeType] = field(default_factory=set)  # the functions that took its codes out of PyTorch


class Codebooks:
    """Of one run. A comparison with text either finds its label's code or is refused."""

    def __init__(self) -> None:
        self.books: list[Codebook] = []
        self._held: dict[int, tuple[Tensor, object, Codebook]] = {}  # by id, with the tensor's version

    def add(self, codes: Tensor, name: str, labels: tuple[Any, ...]) -> None:
        self.books.append(Codebook(name, labels))
        self._held[id(codes)] = codes, version_of(codes), self.books[-1]

    def _of(self, tensor: Any) -> Codebook | None:
        held = self._held.get(id(tensor))
        return held[2] if held and held[1] == version_of(tensor) else None

    def follow(self, op: str, source: Any, result: Any) -> None:
        if (book := self._of(source)) is None:
            return
        if op in _KEEP_CODES:
            self._held |= {id(part): (part, version_of(part), book) for part in flatten([result])}
        elif op in _GIVE_CODES:
            frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
            own = (frame for frame in frames if not f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES))
            book.readers.add(next(own).f_code)

    @contextmanager
    def comparing(self, is_data: Callable[[Tensor], bool]) -> Iterator[None]:
        """PyTorch does not report a comparison with text, so the two operators are replaced for the run."""

        def operator(name: str) -> Callable[[Tensor, Any], Any]:
            def compare(tensor: Tensor, other: Any) -> Any:
                if isinstance(other, str):
                    other = self._code(tensor, other, is_data(tensor))
                elif isinstance(other, np.ndarray | np.bool_):
                    other = torch.as_tensor(other)
                return getattr(Tensor, name)(tensor, other) if isinstance(other, Tensor | Number) else NotImplemented

            return compare

        with ExitStack() as undo:
            for name in ("eq", "ne"):
                undo.callback(setattr, Tensor, f"__{name}__", getattr(Tensor, f"__{name}__"))
                setattr(Tensor, f"__{name}__", operator(name))
            yield

    def _code(self, tensor: Tensor, text: str, is_data: bool) -> int | None:
        """None for a constant of the model's own, as in `scale == "auto"`."""
        if (book := self._of(tensor)) is None:
            if is_data or any(text in book.labels for book in self.books):
                raise ModelError(
                    f"The model compares numbers with the text {text!r}, which is never true. Compare them with a "
                    "number, or compare a column of labels before you compute with it."
                )
            return None
        if text not in book.labels:
            raise ModelError(
                f"The model compares {book.name!r} with {text!r}, which is not one of its labels."
                f"{did_you_mean(text, book.labels)} A pandas Categorical can declare a label that no row has."
            )
        book.consulted.add(text)
        return book.labels.index(text)

    def refuse_lost_labels(self) -> None:
        """Outside PyTorch no comparison can be watched, but the reader's code shows which texts it compares."""
        consulted = {text for book in self.books for text in book.consulted}
        for book in self.books:
            compared = {text for reader in book.readers for text in _compared_texts(reader)}
            for text in sorted(compared.intersection(book.labels) - consulted):
                raise ModelError(
                    f"The model takes {book.name!r} out of PyTorch, where its labels are plain codes, and compares "
                    f"with {text!r}. Compare the tensor itself: {book.name} == {text!r}."
                )


@lru_cache(256)
def _compared_texts(code: CodeType) -> frozenset[str]:
    def constants(code: CodeType) -> Iterator[Any]:
        for step, then in pairwise(dis.get_instructions(code)):
            if isinstance(step.argval, CodeType):
                yield from constants(step.argval)
            elif step.opname == "LOAD_CONST" and then.opname in ("COMPARE_OP", "CONTAINS_OP"):
                yield from step.argval if isinstance(step.argval, tuple | frozenset) else [step.argval]

    return frozenset(constant for constant in constants(code) if isinstance(constant, str))
