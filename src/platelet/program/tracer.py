"""One run of a model: a Pyro handler that describes each site and hands back a value for it."""

import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.poutine.markov_messenger import MarkovMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch import Tensor
from torch.distributions import constraints

from platelet.data import Column
from platelet.distributions import MarkovChain
from platelet.errors import DataError, ModelError, PlateletError, did_you_mean
from platelet.program import operations
from platelet.program.binding import Binding
from platelet.program.chains import chain_site
from platelet.program.graph import Node, Replay, Shape
from platelet.program.law import Law, read_law, unwrap
from platelet.program.observations import from_cells, observe, read_cells, states_for
from platelet.program.recorder import Interner, NeedsValuesError, Recorder
from platelet.program.site import Loop, Plate, Site
from platelet.program.supports import onto

MOST_SITES = 200_000
MOST_COUNTS = 10_000  # a Binomial with more states than this is not summed over


@dataclass
class Memory:
    """What the runs of one reading share, so that data is read once and initial values stay put."""

    observed: dict[Any, Site] = field(default_factory=dict)
    initial: dict[str, Tensor] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of plates that declare none


class Tracer(Messenger):
    """`values` fixes sites; other latents get arbitrary valid values. Gaps in `filled` arguments are papered over."""

    def __init__(
        self,
        binding: Binding,
        memory: Memory,
        interner: Interner | None,
        values: Mapping[str, Tensor],
        filled: Collection[str],
        long: int | None = None,
    ) -> None:
        super().__init__()
        self.binding, self.memory, self.filled = binding, memory, filled
        self.recorder = Recorder(interner, Replay(self._leaf_value), long, binding.summaries)
        self.sites: dict[str, Site] = {}
        self.aliases: dict[str, str] = {}  # arguments that are a site's data
        self.used: set[str] = set()  # columns that went to a site by name
        self._values = dict(values)
        self._chains: dict[int, str] = {}
        self._alive: list[Any] = []  # keeps ids from being reused

    def run(self) -> "Tracer":
        original = vars(SubsampleMessenger)["_subsample"]
        SubsampleMessenger._subsample = staticmethod(self._whole_plate)  # no handler can undo a subsample size
        arrays = {name: self._pass(name) for name in (*self.binding.arrays, *self.binding.absent)}
        try:
            with self, self.recorder:
                self.binding.call(arrays)
        except Exception as error:
            if isinstance(error, torch.linalg.LinAlgError) and self.recorder.interner is None:
                raise  # to an engine this means a density of zero
            if isinstance(error, PlateletError | NeedsValuesError):
                raise
            raise ModelError(f"The model raised {type(error).__name__}{_users_line(error)}: {error}") from error
        finally:
            SubsampleMessenger._subsample = original
        return self

    # Arguments and plates

    def _argument(self, name: str, rows: int | None = None) -> Tensor:
        array = self.binding.array(name)
        value = torch.from_numpy(np.array(array if rows is None else array[:rows]))
        if name in self.filled and (gaps := self.binding.gaps(name)) is not None:
            known = array[~gaps]
            value[torch.tensor(gaps if rows is None else gaps[:rows])] = known.flat[0].item() if known.size else 0
        return value

    def _pass(self, name: str) -> Tensor:
        shape = self.binding.array(name).shape
        hollow = shape[:1] == (self.recorder.long,)
        value = self._argument(name, 1).expand(shape) if hollow else self._argument(name)
        return self.recorder.track(value, Node("argument", shape, value.dtype, name), hollow)

    def _leaf_value(self, node: Node) -> Tensor:
        if node.op == "argument":
            return self._argument(node.name)
        return self._values[node.name] if node.name in self._values else self.sites[node.name].observed_values()

    def _whole_plate(self, name: str, size: Any = None, *_: Any) -> tuple[int, int, Tensor | None]:
        size = self.binding.sizes.get(name, size if size is not None else self.memory.sizes.get(name))
        if size is None:
            return -1, -1, None
        size = int(size)
        with self.recorder.paused():
            indices = (
                torch.zeros((), dtype=torch.long).expand(size) if size == self.recorder.long else torch.arange(size)
            )
            if size == self.recorder.long:
                node = Node("arange", (size,), torch.long, function=torch.arange, args=(size,))
                self.recorder.track(indices, node, hollow=True)
        self.recorder.plate_indices.append(indices)
        return size, size, indices

    def _frames(self, msg: dict[str, Any]) -> tuple[list[Plate], tuple[Loop, ...]]:
        frames = msg["cond_indep_stack"]
        plates = [Plate(frame.name, frame.size, frame.dim) for frame in frames if frame.vectorized]
        loops = []
        for handler in _PYRO_STACK:
            if isinstance(handler, MarkovMessenger):
                self._alive.append(handler)
                name = self._chains.setdefault(id(handler), f"chain {len(self._chains) + 1}")
                loops.append(Loop(name, handler._pos, True))
            elif isinstance(handler, SubsampleMessenger) and handler.dim is None:
                loops.append(Loop(handler.name, handler.counter - 1, False))
        return sorted(plates, key=lambda plate: plate.dim), tuple(loops)

    # Sites

    def _pyro_param(self, msg: dict[str, Any]) -> None:
        name, initial = msg["name"], (*msg["args"], None)[1]
        if name not in self.sites:
            with self.recorder.paused():
                if name not in self.memory.initial:
                    first = msg["fn"](name) if initial is None else initial() if callable(initial) else initial
                    first = self.recorder.replay(self.recorder.node(first)) if self.recorder.interner else first
                    self.memory.initial[name] = first.detach().double().clone()
                example = self.memory.initial[name]
                support = msg["kwargs"].get("constraint", constraints.real)
                site = Site(
                    name,
                    "param",
                    tuple(example.shape),
                    example.dtype,
                    example.dim(),
                    (),
                    (),
                    support,
                    example,
                )
                self.sites[name] = replace(site, role="parameter")
                self._values[name] = self._hand_over(site, self._values.get(name, example))
            if isinstance(initial, torch.nn.Parameter):
                self.recorder.stand_ins[id(initial)] = self._values[name]
        msg["value"], msg["done"] = self._values[name], True

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        name, fn = msg["name"], msg["fn"]
        if name in self.sites:
            raise ModelError(f"Site {name!r} is sampled twice. Give each its own name, such as f'{name}_{{i}}'.")
        if len(self.sites) >= MOST_SITES:
            raise ModelError(f"The model makes more than {MOST_SITES:,} sites. Replace its loop with a plate.")
        if not isinstance(fn, torch.distributions.Distribution):
            raise ModelError(f"Site {name!r} samples from a {type(fn).__name__}. Use one of pyro.distributions.")
        base, mask = unwrap(fn, msg["mask"])
        if isinstance(base, dist.Delta) and (mask is False or msg["value"] is None):
            site, value = self._deterministic(msg, base.v if msg["value"] is None else msg["value"])
        else:
            site = self._describe(msg, base, mask)
            with self.recorder.paused():
                site, value = self._settle(site, base, msg["value"]) if site.law else (site, msg["value"])
        self.sites[name] = site
        msg["value"], msg["done"] = value, True

    def _deterministic(self, msg: dict[str, Any], value: Tensor) -> tuple[Site, Tensor]:
        name, (plates, loops) = msg["name"], self._frames(msg)
        if (column := self.binding.column_for(name)) is not None and not self.binding.table.is_frame:
            raise DataError(f"{column.name!r} is a deterministic site, which cannot be observed. Add noise to it.")
        source = self.recorder.node(value)
        marker = Node("deterministic", source.shape, source.dtype, name, function=Tensor.clone, args=(source,))
        with self.recorder.paused():
            hollow = self.recorder.is_hollow(value)
            # The model may go on using the tensor that it passed, so that becomes the site too.
            value = self.recorder.track(value if source.inputs else value.view(source.shape), marker, hollow)
        fitting = [
            event_dim
            for event_dim in (msg["fn"].event_dim, *range(value.dim()))
            if all(source.shape[plate.dim - event_dim :][:1] == (plate.size,) for plate in plates)
            and all(value.dim() >= event_dim - plate.dim for plate in plates)
        ]
        shape = source.shape if fitting else (*msg["fn"].batch_shape, *msg["fn"].event_shape)
        event_dim = fitting[0] if fitting else msg["fn"].event_dim
        plates = [plate for plate in plates if plate.size > 0]
        site = Site(
            name,
            "deterministic",
            shape,
            source.dtype,
            event_dim,
            tuple(plates),
            loops,
            constraints.real,
            value,
        )
        return replace(site, expression=source), value

    def _describe(self, msg: dict[str, Any], base: Any, mask: Tensor | bool) -> Site:
        name, fn, infer, node_of = msg["name"], msg["fn"], msg["infer"], self.recorder.node
        plates, loops = self._frames(msg)
        batch, event = self._batch_shape(msg, plates), tuple(fn.event_shape)
        plates = [replace(plate, size=batch[plate.dim]) for plate in plates]
        has_rows = msg["value"] is not None or self.binding.column_for(name) is not None
        if not plates and batch[:1] == (self.binding.traced_rows,) and (has_rows or name in self.binding.unplated):
            plates = [Plate(IMPLIED_PLATE, batch[0], -len(batch))]
        is_factor = isinstance(base, dist.Unit)
        scale = msg["scale"]
        if isinstance(scale, Tensor) or scale != 1:
            scale = torch.as_tensor(scale).reshape(*np.shape(scale), *[1] * (len(event) - len(base.event_shape)))
        site = Site(
            name, "factor" if is_factor else "sample", batch if is_factor else batch + event, torch.float64,
            0 if is_factor else len(event), tuple(plates), loops, _support(base), torch.zeros(()),
            law=None if is_factor or isinstance(base, MarkovChain) else read_law(base, node_of),
            expression=node_of(base.log_factor) if is_factor else None,
            mask=node_of(mask) if isinstance(mask, Tensor) else None,
            scale=node_of(scale) if isinstance(scale, Tensor) else None,
            is_flat=mask is False or isinstance(base, dist.ImproperUniform),
            columns=tuple(map(str, infer["columns"])) if "columns" in infer else None,
            role=infer.get("role"),
            innermost=next((f.name for f in reversed(msg["cond_indep_stack"]) if f.vectorized), None),
        )  # fmt: skip
        if isinstance(base, MarkovChain):
            site = chain_site(site, base, node_of)
        if "axes" in infer:
            site = replace(site, axis_labels=tuple(None if names is None else tuple(names) for names in infer["axes"]))
            lengths = [
                size if names is None else len(names) for names, size in zip(infer["axes"], site.shape, strict=False)
            ]
            if len(infer["axes"]) != len(site.shape) or tuple(lengths) != site.shape:
                raise ModelError(
                    f"Site {name!r} has shape {site.shape}, so 'axes' needs that many labels on each axis."
                )
        if site.role not in (None, "local", "parameter"):
            raise ModelError(f"Site {name!r} has role {site.role!r}, but a role is 'local' or 'parameter'.")
        return self._with_states(site, site.law, base, infer.get("states")) if site.law else site

    def _batch_shape(self, msg: dict[str, Any], plates: list[Plate]) -> Shape:
        """A plate that declares no size takes it from the distribution, or else from the data."""
        fn, column = msg["fn"], self.binding.column_for(msg["name"])
        batch = [1] * (max([-plate.dim for plate in plates], default=0) - len(fn.batch_shape)) + list(fn.batch_shape)
        for plate in plates:
            if plate.size == -1:
                data, axis = column.shape if column else np.shape(msg["value"]), plate.dim - fn.event_dim
                batch[plate.dim] = max(batch[plate.dim], data[axis] if len(data) >= -axis else 1)
                if batch[plate.dim] > 1:
                    self.memory.sizes[plate.name] = batch[plate.dim]
        return tuple(batch)

    def _with_states(self, site: Site, law: Law, base: Any, declared: Any) -> Site:
        with self.recorder.paused():
            if law.family is dist.Bernoulli:
                count: int | None = 2
            elif law.family is MarkovChain:
                count = len(base.initial)
            elif law.family in (dist.Categorical, dist.OneHotCategorical):
                count = base.param_shape[-1]
            elif law.family in (dist.Binomial, dist.BetaBinomial) and not law.argument("total_count").sites:
                count = int(self.recorder.replay(law.argument("total_count")).max()) + 1
                count = count if count <= MOST_COUNTS else None
            else:
                count = None
        states = self.binding.states.get(site.name, declared)
        states = None if states is None else tuple(s.item() if isinstance(s, np.generic) else s for s in states)
        if states is not None and (len(set(states)) != count or len(states) != count):
            has = f"has {count}" if count else "has no finite set of states"
            raise ModelError(
                f"Site {site.name!r} declares {len(set(states))} distinct states in a list of {len(states)}, "
                f"but its {law.family.__name__} {has}. Declare one label for each state."
            )
        dtype = torch.long if law.family in (dist.Categorical, MarkovChain) else torch.float64
        return replace(site, n_states=count, states=states, dtype=dtype)

    def _settle(self, site: Site, base: Any, observed: Any) -> tuple[Site, Tensor]:
        """Attach the site's data, if it has any, and choose the value that the model goes on with."""
        site = replace(site, example=self._arbitrary(site, base))
        node = None if observed is None else self.recorder.node(torch.as_tensor(observed))
        columns = self._columns(site)
        if node is not None and not columns and node.sites:
            return replace(site, expression=node, holds_data=True), observed
        if columns or (node is not None and (node.arguments or site.name not in self.binding.forget)):
            key = site.name, site.shape, None if columns else node, frozenset(self.filled)
            if self.recorder.interner is None:
                key = next((known for known in self.memory.observed if known[:2] == key[:2]), key)
            if key not in self.memory.observed:
                self.memory.observed[key] = self._observe(site, columns, node)
            known = self.memory.observed[key]
            fed_by = node.arguments if node is not None and not columns else self._keys(site)
            site = replace(site, data=known.data, states=known.states, holds_data=True, fed_by=fed_by)
            if node is not None and not columns and (argument := _unchanged_argument(node)):
                self.aliases.setdefault(argument, site.name)
        if site.data is None or site.name in self._values:
            self._values.setdefault(site.name, site.example)
            return site, self._hand_over(site, self._values[site.name])
        if site.shape[:1] == (self.recorder.long,):
            return site, self._hand_over(site, site.example, hollow=True)
        return site, self._hand_over(site, site.observed_values())

    def _hand_over(self, site: Site, value: Tensor, hollow: bool = False) -> Tensor:
        value = value.expand(site.shape) if self.recorder.long else value.expand(site.shape).clone()
        return self.recorder.track(value, Node("site", site.shape, site.dtype, site.name), hollow)

    def _keys(self, site: Site) -> frozenset[str]:
        return frozenset([site.name] if self._whole_column(site) else site.columns or ())

    def _whole_column(self, site: Site) -> Column | None:
        """The data under the site's own name, unless that is just one of its columns."""
        column = self.binding.column_for(site.name)
        return None if column and column.name in (site.columns or ()) and len(column.shape) == 1 else column

    def _columns(self, site: Site) -> list[Column]:
        table, whole = self.binding.table, self._whole_column(site)
        columns = [whole] if whole else []
        if not whole and site.columns and any(found := [table.find(name) for name in site.columns]):
            lacking = [name for name, column in zip(site.columns, found, strict=True) if column is None]
            if lacking and self.binding.summaries is None:  # in a prediction they are just not given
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
            if (argument := _unchanged_argument(node)) in binding.arrays:
                columns = [binding.arrays[argument]]
            elif node.arguments & set(binding.absent) or (node.arguments and binding.n_rows == 0):
                return site
            elif texts := [name for name in node.arguments if binding.arrays[name].is_text]:
                site = replace(site, states=states_for(site, binding.arrays[texts[0]]))
                codes = {name: torch.tensor(read_cells(site, binding.arrays[name], binding.unknown)) for name in texts}
                cells = self.recorder.replay.given({}, codes)(node).long().numpy()
                return replace(site, data=from_cells(site, cells, lambda at: f"position {at} of obs="))
            else:
                raw = {name: torch.tensor(binding.array(name)) for name in node.arguments if name in self.filled}
                columns = [Column.of(site.name, self.recorder.replay.given({}, raw)(node).detach().numpy())]
        site = replace(site, states=states_for(site, columns[0]))
        ignored = None
        if site.mask is not None and not site.mask.sites:
            ignored = ~self.recorder.replay(site.mask).expand(site.cell_shape)
        view = site if is_split else replace(site, columns=None)
        return replace(site, data=observe(view, columns, binding.unknown, binding.n_rows, ignored))

    def _arbitrary(self, site: Site, base: Any) -> Tensor:
        """A valid value of moderate size. A draw from a vague prior could overflow."""
        shape = torch.Size(1 if size == self.recorder.long else size for size in site.shape)
        if site.n_states and site.law and site.law.family not in (dist.Binomial, dist.BetaBinomial):
            return site.decode(torch.randint(site.n_states, shape[: len(site.cell_shape)])).expand(site.shape)
        try:
            transform = onto(site.support)
        except NotImplementedError:
            if site.is_discrete and site.shape == site.cell_shape:
                return torch.full((), float(base.support.lower_bound if site.n_states is None else 0)).expand(
                    site.shape
                )
            return base.expand(site.cell_shape).sample().detach().double()
        return transform(2 * torch.rand(transform.inverse_shape(shape)) - 1).detach().expand(site.shape)


IMPLIED_PLATE = "rows"


def _support(base: Any) -> constraints.Constraint:
    try:
        return base.support or constraints.real
    except NotImplementedError:
        return constraints.real


def _unchanged_argument(node: Node) -> str:
    while node.op in operations.COPIES:
        node = node.inputs[0]
    return node.name if node.op == "argument" else ""


def _users_line(error: Exception) -> str:
    libraries = ("torch.", "pyro.", "platelet.program.", "numpy.", "contextlib")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not f"{frame.f_globals.get('__name__')}.".startswith(libraries):
            return f" at {frame.f_code.co_filename}, line {line}"
    return ""
