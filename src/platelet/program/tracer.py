"""One run of a model: a Pyro handler that describes each site and hands back a value for it."""

import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch import Tensor
from torch.distributions import constraints

from platelet.errors import ModelError, PlateletError
from platelet.program.binding import Binding
from platelet.program.describing import Describer
from platelet.program.graph import Node, Replay
from platelet.program.intake import Intake
from platelet.program.law import unwrap
from platelet.program.recorder import Interner, NeedsValuesError, Recorder
from platelet.program.site import Site
from platelet.program.supports import onto

MOST_SITES = 200_000


@dataclass
class Memory:
    """What the runs of one reading share."""

    observed: dict[Any, Site] = field(default_factory=dict)
    examples: dict[str, Tensor] = field(default_factory=dict)  # a param site's stays its initial value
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
        self.describer = Describer(binding, self.recorder, memory.sizes)
        self.intake = Intake(binding, self.recorder, memory.observed, filled)
        self._values = dict(values)

    def run(self) -> "Tracer":
        arrays = {name: self._pass(name) for name in (*self.binding.arrays, *self.binding.absent)}
        original = vars(SubsampleMessenger)["_subsample"]
        SubsampleMessenger._subsample = staticmethod(self._whole_plate)  # no handler can undo a subsample size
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
        value = torch.from_numpy(self.binding.dense(name, rows))
        if name in self.filled and (gaps := self.binding.gaps(name)) is not None:
            known = self.binding.dense(name)[~gaps]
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

    # Sites

    def _pyro_param(self, msg: dict[str, Any]) -> None:
        name, initial = msg["name"], (*msg["args"], None)[1]
        if name not in self.sites:
            with self.recorder.paused():
                if name not in self.memory.examples:
                    first = msg["fn"](name) if initial is None else initial() if callable(initial) else initial
                    first = self.recorder.replay(self.recorder.node(first)) if self.recorder.interner else first
                    self.memory.examples[name] = first.detach().double().clone()
                example = self.memory.examples[name]
                support = msg["kwargs"].get("constraint", constraints.real)
                site = Site(name, "param", tuple(example.shape), example.dtype, example.dim(), (), (), support, example)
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
            site, value = self.describer.deterministic(msg, base.v if msg["value"] is None else msg["value"])
        else:
            site = self.describer.random(msg, base, mask)
            with self.recorder.paused():
                site, value = self._settle(site, base, msg["value"]) if site.law else (site, msg["value"])
        self.sites[name] = site
        msg["value"], msg["done"] = value, True

    def _settle(self, site: Site, base: Any, observed: Any) -> tuple[Site, Tensor]:
        """Attach the site's data, if it has any, and choose the value that the model goes on with."""
        example = self.memory.examples.get(site.name) if self.recorder.interner is None else None
        example = _arbitrary(site, base, self.recorder.long) if example is None else example
        self.memory.examples[site.name] = example
        site = self.intake.attach(replace(site, example=example), observed)
        if site.expression is not None:
            return site, observed
        if site.data is None or site.name in self._values:
            self._values.setdefault(site.name, site.example)
            return site, self._hand_over(site, self._values[site.name])
        if site.shape[:1] == (self.recorder.long,):
            return site, self._hand_over(site, site.example, hollow=True)
        return site, self._hand_over(site, site.observed_values())

    def _hand_over(self, site: Site, value: Tensor, hollow: bool = False) -> Tensor:
        value = value.expand(site.shape) if self.recorder.long else value.expand(site.shape).clone()
        return self.recorder.track(value, Node("site", site.shape, site.dtype, site.name), hollow)


def _arbitrary(site: Site, base: Any, long: int | None) -> Tensor:
    """A valid value of moderate size. A draw from a vague prior could overflow."""
    shape = torch.Size(1 if size == long else size for size in site.shape)
    if site.n_states and site.law and site.law.family not in (dist.Binomial, dist.BetaBinomial):
        return site.decode(torch.randint(site.n_states, shape[: len(site.cell_shape)])).expand(site.shape)
    if site.law and site.law.family is dist.Multinomial:
        counts = torch.zeros(site.shape[-1]).index_fill(0, torch.randint(site.shape[-1], ()), base.total_count)
        return counts.expand(site.shape)
    try:
        transform = onto(site.support)
    except NotImplementedError:
        if site.is_discrete and site.shape == site.cell_shape:
            return torch.full((), float(base.support.lower_bound if site.n_states is None else 0)).expand(site.shape)
        return base.expand(site.cell_shape).sample().detach().double()
    return transform(2 * torch.rand(transform.inverse_shape(shape)) - 1).detach().expand(site.shape)


def _users_line(error: Exception) -> str:
    libraries = ("torch.", "pyro.", "platelet.program.", "numpy.", "contextlib")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not f"{frame.f_globals.get('__name__')}.".startswith(libraries):
            return f" at {frame.f_code.co_filename}, line {line}"
    return ""
