"""From the message that Pyro sends for a site, to a Site that has no data yet."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro.poutine.markov_messenger import MarkovMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch import Tensor
from torch.distributions import constraints

from platelet.distributions import MarkovChain
from platelet.errors import DataError, ModelError
from platelet.program.binding import Binding
from platelet.program.chains import chain_site
from platelet.program.graph import Node, Shape
from platelet.program.law import Law, read_law
from platelet.program.recorder import Recorder
from platelet.program.site import Loop, Plate, Site

IMPLIED_PLATE = "rows"  # around observed rows that the model puts in no plate
MOST_COUNTS = 10_000  # a Binomial with more states than this is not summed over


class Describer:
    """`sizes` collects the sizes found for plates that declare none."""

    def __init__(self, binding: Binding, recorder: Recorder, sizes: dict[str, int]) -> None:
        self.binding, self.recorder, self.sizes = binding, recorder, sizes
        self._chains: dict[MarkovMessenger, str] = {}

    def _frames(self, msg: dict[str, Any]) -> tuple[list[Plate], tuple[Loop, ...]]:
        frames = msg["cond_indep_stack"]
        plates = [Plate(frame.name, frame.size, frame.dim) for frame in frames if frame.vectorized]
        loops = []
        for handler in _PYRO_STACK:
            if isinstance(handler, MarkovMessenger):
                name = self._chains.setdefault(handler, f"chain {len(self._chains) + 1}")
                loops.append(Loop(name, handler._pos, True))
            elif isinstance(handler, SubsampleMessenger) and handler.dim is None:
                loops.append(Loop(handler.name, handler.counter - 1, False))
        return sorted(plates, key=lambda plate: plate.dim), tuple(loops)

    def deterministic(self, msg: dict[str, Any], value: Tensor) -> tuple[Site, Tensor]:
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
        where = event_dim, tuple(plates), loops
        site = Site(name, "deterministic", shape, source.dtype, *where, constraints.real, value, None, source)
        return _with_axis_labels(site, msg["infer"].get("axes")), value

    def random(self, msg: dict[str, Any], base: Any, mask: Tensor | bool) -> Site:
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
            scale = torch.as_tensor(scale)[(..., *[None] * (len(event) - len(base.event_shape)))]
        site = Site(
            name, "factor" if is_factor else "sample", batch if is_factor else batch + event, torch.float64,
            0 if is_factor else len(event), tuple(plates), loops, _support(base), torch.zeros(()),
            law=None if is_factor or isinstance(base, MarkovChain) else read_law(base, self.recorder),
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
        site = _with_axis_labels(site, infer.get("axes"))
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
                    self.sizes[plate.name] = batch[plate.dim]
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


def _with_axis_labels(site: Site, axes: Sequence[Collection[Any] | None] | None) -> Site:
    if axes is None:
        return site
    sizes = [size if labels is None else len(labels) for labels, size in zip(axes, site.shape, strict=False)]
    if len(axes) != len(site.shape) or tuple(sizes) != site.shape:
        raise ModelError(f"Site {site.name!r} has shape {site.shape}, so 'axes' needs that many labels on each axis.")
    return replace(site, axis_labels=tuple(None if labels is None else tuple(labels) for labels in axes))


def _support(base: Any) -> constraints.Constraint:
    try:
        return base.support or constraints.real
    except NotImplementedError:
        return constraints.real
