"""Find each site's data: by its name, by its declared columns, or through `obs=`."""

from collections.abc import Collection, Iterable

import numpy as np
import torch
from torch import Tensor

from platelet.data import Column
from platelet.errors import DataError, did_you_mean, listing
from platelet.ir import operations
from platelet.ir.graph import Node, Replay, ancestors
from platelet.tracing.binding import Binding
from platelet.tracing.gaps import with_gaps
from platelet.tracing.observations import from_cells, observe, read_cells, states_for
from platelet.tracing.site import Site


class Intake:
    """`replay` evaluates what the model computes from the data."""

    def __init__(self, binding: Binding, replay: Replay) -> None:
        self.binding, self.replay = binding, replay
        self.aliases: dict[str, str] = {}  # arguments that are a site's data
        self.used: set[str] = set()  # columns that went to a site by name

    def attach(self, site: Site, known: Site | None = None) -> Site:
        """The site with its data, if it has any. Data by name comes before `obs=`. `known` has read it already."""
        columns = self.columns(site)
        node = None if columns else site.observed
        if not columns and node is None:
            return site
        if node is not None and (argument := self.unchanged_argument(node)):
            self.aliases.setdefault(argument, site.name)
        known = known or self._observe(site, columns, node)
        fed_by = self._keys(site) if node is None else node.arguments
        return site.but(data=known.data, states=known.states, holds_data=True, fed_by=fed_by, observed=node)

    def unchanged_argument(self, node: Node) -> str:
        """The argument that a node is a copy of, if any. A cast that would round its values makes no copy."""
        dtypes = set()
        while node.op in operations.COPIES:
            dtypes.add(node.dtype)
            node = node.inputs[0]
        if node.op != "argument":
            return ""
        narrowed = [dtype for dtype in dtypes - {node.dtype} if not dtype.is_floating_point]
        if narrowed and node.name in self.binding.arrays and not self.binding.arrays[node.name].is_text:
            values = torch.from_numpy(self.binding.dense(node.name)).nan_to_num(0.0)
            if not all((values.to(dtype) == values).all() for dtype in narrowed):
                return ""
        return node.name

    def require_clear_codes(self, site: Site, by_text: Collection[str]) -> None:
        """In `obs=y == 1`, which label is 1? `by_text` are the arguments that the model compares with a label."""
        binding, node = self.binding, site.observed
        for name in () if node is None else sorted(node.arguments.difference(_uncompared(node), by_text)):
            column, labels = binding.arrays.get(name), binding.labels_of(name) or ()
            if column is None or not column.is_text:
                continue
            is_declared = column.declared_states is not None or name in binding.labels
            if not (site.states == labels or (is_declared and site.states is None)):
                raise DataError(
                    f"Site {site.name!r} compares the labels of {name!r} with a number, and their order is never "
                    f"guessed. Compare with a label, as in {name} == {labels[-1]!r}."
                )

    def _keys(self, site: Site) -> frozenset[str]:
        return frozenset([site.name] if self._whole_column(site) else site.columns or ())

    def _whole_column(self, site: Site) -> Column | None:
        """The data under the site's own name, unless that is just one of its columns."""
        column = self.binding.column_for(site.name)
        return None if column and column.name in (site.columns or ()) and len(column.shape) == 1 else column

    def columns(self, site: Site) -> list[Column]:
        table, whole = self.binding.table, self._whole_column(site)
        columns = [whole] if whole else []
        if not whole and site.columns and any(found := [table.find(name) for name in site.columns]):
            lacking = [name for name, column in zip(site.columns, found, strict=True) if column is None]
            if lacking and self.binding.is_training:  # in a prediction they are just not given
                hint = did_you_mean(lacking[0], table.columns)
                raise DataError(f"Site {site.name!r} needs a column {lacking[0]!r}, which the data lacks.{hint}")
            gaps = np.full(self.binding.n_rows, np.nan)
            columns = [column or Column.of(name, gaps) for name, column in zip(site.columns, found, strict=True)]
        self.used |= {column.name for column in columns}
        return columns

    def _observe(self, site: Site, columns: list[Column], node: Node | None) -> Site:
        binding = self.binding
        is_split = bool(columns) and self._whole_column(site) is None
        if not columns:
            assert node is not None
            if (argument := self.unchanged_argument(node)) in binding.arrays:
                columns = [binding.arrays[argument]]
            elif node.arguments & set(binding.absent) or (node.arguments and binding.n_rows == 0):
                return site
            elif texts := [name for name in _uncompared(node) if binding.arrays[name].is_text]:
                site = site.but(states=states_for(site, binding.arrays[texts[0]]))
                codes = {name: torch.tensor(read_cells(site, binding.arrays[name], binding.unknown)) for name in texts}
                gappy = {name: cells.double().where(cells >= 0, torch.nan) for name, cells in codes.items()}
                gappy |= self._with_nan(node.arguments - gappy.keys())
                cells = with_gaps(node, self.replay, gappy).nan_to_num(-1.0).long().numpy()
                return site.but(data=from_cells(site, cells, lambda at: f"position {at} of obs="))
            else:
                columns = [Column.of(site.name, self._computed(site, node).detach().numpy())]
        site = site.but(states=states_for(site, columns[0]))
        ignored = None
        if site.mask is not None and not site.mask.sites:
            ignored = ~self.replay(site.mask).expand(site.cell_shape)
        view = site if is_split else site.but(columns=None)
        return site.but(data=observe(view, columns, binding.unknown, binding.n_rows, ignored))

    def _computed(self, site: Site, node: Node) -> Tensor:
        """What the model passes to `obs=`. It has gaps where the data has, and must have none elsewhere."""
        replay, raw = self.replay, self._with_nan(node.arguments)
        values = with_gaps(node, replay, raw)
        if node.arguments and values.isnan().any():
            whole = {name: cells.nan_to_num(float(cells.nan_to_num(0.0).max())) for name, cells in raw.items()}
            if (undefined := with_gaps(node, replay, whole).isnan().flatten()).any():
                raise DataError(
                    f"What the model computes from {listing(sorted(node.arguments))} for site {site.name!r} is NaN "
                    f"at position {int(undefined.int().argmax())}, as the logarithm of a negative number would be. "
                    "Correct the value, or make it missing."
                )
        return values

    def _with_nan(self, arguments: Iterable[str]) -> dict[str, Tensor]:
        """The numbers or codes of those that have gaps."""
        binding, found = self.binding, {}
        for name in sorted(arguments):
            if (gaps := binding.gaps(name)) is not None:
                cells = binding.array(name) if binding.labels_of(name) else binding.arrays[name].numbers()
                found[name] = torch.tensor(np.where(gaps, np.nan, cells))
        return found


def _uncompared(node: Node) -> list[str]:
    """The arguments whose own values may reach a node. Of `y == "win"` only the answer does, which has no labels."""
    steps = ancestors([node], lambda step: bool(step.arguments) and step.op not in ("eq", "ne"))
    return [step.name for step in steps if step.op == "argument"]
