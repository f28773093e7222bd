"""Codes that know their labels, so that a model may write `group == "drug"`. To PyTorch that is just False."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from numbers import Number
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from platelet.errors import ModelError, did_you_mean, runs_in
from platelet.ir import operations
from platelet.ir.graph import flatten
from platelet.torch_hooks import version_of
from platelet.tracing.binding import Binding
from platelet.tracing.recording.comparisons import Comparison, comparisons_in, names_in, texts_in

_KEEP_CODES = operations.SAME_CELLS | {"getitem", "select", "index_select", "unbind", "float"}
_GIVE_CODES = {"item", "tolist", "numpy", "array", "int", "float", "format"}
_GIVE_ARRAYS = {"tolist", "numpy", "array", "asarray", "Series"}
_READ_DATES = {"to_datetime", "DatetimeIndex", "Timestamp", "datetime64", "to_timedelta"}
_LIBRARIES = ("platelet.", "torch.", "pyro.", "numpy.", "pandas.")


@dataclass(eq=False)
class Codebook:
    """The labels of an argument or a site, in the order of their codes."""

    name: str
    labels: tuple[Any, ...]
    consulted: set[str] = field(default_factory=set)
    readers: dict[CodeType, FrameType] = field(default_factory=dict)  # those that took its codes out of PyTorch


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
        if op in _KEEP_CODES and not isinstance(result, Number):  # `int(z)` has the name of `z.int()`
            self._held |= {id(part): (part, version_of(part), book) for part in flatten([result])}
        elif op in _GIVE_CODES:
            book.readers.update((frame.f_code, frame) for frame in _models_frames())

    @contextmanager
    def comparing(self, is_data: Callable[[Tensor], bool]) -> Iterator[None]:
        """PyTorch does not report a comparison with text, a hash or `str`, so those are replaced for the run."""

        def operator(name: str) -> Callable[[Tensor, Any], Any]:
            def compare(tensor: Tensor, other: Any) -> Any:
                if isinstance(other, str):
                    other = self._code(tensor, other, is_data(tensor))
                elif isinstance(other, np.ndarray | np.bool_):
                    other = torch.as_tensor(other)
                return getattr(Tensor, name)(tensor, other) if isinstance(other, Tensor | Number) else NotImplemented

            return compare

        def hashed(tensor: Tensor) -> int:
            """A cell is found in a dictionary or a set by its label."""
            label = self._label(tensor, sys._getframe(1))
            return by_identity(tensor) if label is None else hash(label)

        def spelled(tensor: Tensor) -> str:
            label = self._label(tensor, sys._getframe(1))
            return repr(tensor) if label is None else str(label)

        by_identity = Tensor.__hash__
        with ExitStack() as undo:
            for name, method in {"eq": operator("eq"), "ne": operator("ne"), "hash": hashed, "str": spelled}.items():
                undo.callback(setattr, Tensor, f"__{name}__", getattr(Tensor, f"__{name}__"))
                setattr(Tensor, f"__{name}__", method)
            yield

    def _label(self, cell: Tensor, caller: FrameType) -> Any:
        """If the model asks about a single cell. It never sees the code that is read here, so it is no reader."""
        if (book := self._of(cell)) is None or runs_in(caller, _LIBRARIES) or cell.dim():
            return None
        readers, book.readers = book.readers, {}
        code, book.readers = int(cell), readers
        return book.labels[code] if 0 <= code < len(book.labels) else None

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

    def refuse_lost_labels(self, holds_dates: Callable[[str], bool]) -> None:
        """Outside PyTorch no comparison can be watched, but the reader's code shows what it compares."""
        consulted = {text for book in self.books for text in book.consulted}
        try:
            for book in self.books:
                for code, frame in book.readers.items():
                    if not _READ_DATES.isdisjoint(names_in(code)) and holds_dates(book.name):
                        raise ModelError(
                            f"The model reads dates from {book.name!r}, but gets their codes 0, 1, 2 and so on. "
                            "Compute the day, month or interval before the fit, and pass it as a column of numbers."
                        )
                    for comparison in comparisons_in(code):
                        self._require_codes(book, comparison, comparison.values(frame), consulted)
        finally:
            for book in self.books:  # their frames would keep the data alive too long
                book.readers.clear()

    def _require_codes(self, book: Codebook, comparison: Comparison, values: list[Any], consulted: set[str]) -> None:
        lost = f"The model takes {book.name!r} out of PyTorch, where its labels are plain codes, and compares with"
        if any(isinstance(value, list | tuple) and tuple(texts_in(value)) == book.labels for value in values):
            return  # as in `STATES[int(z)] == "wet"`, where the model turns the codes back itself
        if values and all(map(texts_in, values)):
            return  # as in `name == "control"`, where no code takes part
        texts = {text for value in (*comparison.constants, *values) for text in texts_in(value)}
        for text in sorted(texts.intersection(book.labels) - consulted):
            raise ModelError(f"{lost} {text!r}. Compare the tensor itself: {book.name} == {text!r}.")
        books = [other for other in map(self._of, values) if other and other.readers]
        for other in books if book in books and comparison.attributes & _GIVE_ARRAYS else ():
            if other.labels != book.labels and not set(other.labels).isdisjoint(book.labels):
                raise ModelError(
                    f"{lost} {other.name!r}, whose codes differ. Compare the tensors: {book.name} == {other.name}."
                )


def _models_frames() -> Iterator[FrameType]:
    """The function that is running, and the model's own functions that called it."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = takewhile(lambda frame: frame.f_code is not Binding.call.__code__, frames)
    return (frame for frame in inside if not runs_in(frame, _LIBRARIES))
