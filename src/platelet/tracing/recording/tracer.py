"""One run of a model: a Pyro handler that describes each site and hands back a value for it."""

import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch import Tensor
from torch.distributions import constraints

from platelet.errors import ModelError, PlateletError
from platelet.ir.graph import Node, Replay
from platelet.tracing.binding import Binding
from platelet.tracing.recording.describing import Describer, Parts
from platelet.tracing.recording.examples import arbitrary
from platelet.tracing.recording.intake import Intake
from platelet.tracing.recording.interner import Interner
from platelet.tracing.recording.recorder import NeedsValuesError, Recorder
from platelet.tracing.recording.specs import take_apart, unwrap
from platelet.tracing.site import Site

MOST_SITES = 200_000


@dataclass
class Memory:
    """What the runs of one reading share."""

    observed: dict[Any, Site] = field(default_factory=dict)
    examples: dict[str, Tensor] = field(default_factory=dict)  # a param site's stays its initial value
    sizes: dict[str, int] = field(default_factory=dict)  # of plates that declare none


class Leaves:
    """The value of each argument and site in one run. Gaps in `filled` arguments are papered over."""

    def __init__(self, binding: Binding, filled: Collection[str], values: Mapping[str, Tensor]) -> None:
        self._binding, self._filled = binding, filled
        self.values = dict(values)  # of the latents
        self.sites: dict[str, Site] = {}

    def __call__(self, node: Node) -> Tensor:
        if node.op == "argument":
            return self.argument(node.name)
        return self.values[node.name] if node.name in self.values else self.sites[node.name].observed_values()

    def argument(self, name: str, rows: int | None = None) -> Tensor:
        value = torch.from_numpy(self._binding.dense(name, rows))
        if name in self._filled and (gaps := self._binding.gaps(name)) is not None:
            known = 0 if gaps.flat[place := gaps.argmin()] else self._binding.array(name).flat[place].item()
            value[torch.tensor(gaps if rows is None else gaps[:rows])] = known
        return value


class Tracer(Messenger):
    """`values` fixes sites; other latents get arbitrary valid values."""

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
        self.binding, self.memory = binding, memory
        self._leaves = Leaves(binding, filled, values)
        self.sites, self.values = self._leaves.sites, self._leaves.values
        self.recorder = Recorder(interner, Replay(self._leaves), long, binding.summaries)
        self.describer = Describer(binding, self.recorder, memory.sizes)
        self.intake = Intake(binding, self.recorder, memory.observed, filled)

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

    def _pass(self, name: str) -> Tensor:
        shape = self.binding.array(name).shape
        shape_only = shape[:1] == (self.recorder.long,)
        value = self._leaves.argument(name, 1).expand(shape) if shape_only else self._leaves.argument(name)
        return self.recorder.track(value, "argument", name, is_shape_only=shape_only)

    def _whole_plate(self, name: str, size: Any = None, *_: Any) -> tuple[int, int, Tensor | None]:
        size = self.binding.sizes.get(name, size if size is not None else self.memory.sizes.get(name))
        if size is None:
            return -1, -1, None
        return int(size), int(size), self.recorder.unwatched(self.recorder.plate_indices, int(size))

    # Sites

    def _pyro_param(self, msg: dict[str, Any]) -> None:
        if msg["name"] not in self.sites:
            self.recorder.unwatched(self._declare_param, msg)
        msg["value"], msg["done"] = self.values[msg["name"]], True

    def _declare_param(self, msg: dict[str, Any]) -> None:
        name, initial = msg["name"], (*msg["args"], None)[1]
        if name not in self.memory.examples:
            first = msg["fn"](name) if initial is None else initial() if callable(initial) else initial
            first = self.recorder.filled_in(first)
            self.memory.examples[name] = first.detach().double().clone()
        example, support = self.memory.examples[name], msg["kwargs"].get("constraint", constraints.real)
        shape = tuple(example.shape)
        site = Site(name, "param", shape, example.dtype, len(shape), (), (), support, example, role="parameter")
        self.sites[name] = site
        self.values[name] = self._hand_over(site, self.values.get(name, example))
        if isinstance(initial, torch.nn.Parameter):
            self.recorder.stand_ins[id(initial)] = self.values[name]

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        name, fn, value = msg["name"], msg["fn"], msg["value"]
        if name in self.sites:
            raise ModelError(f"Site {name!r} is sampled twice. Give each its own name, such as f'{name}_{{i}}'.")
        if len(self.sites) >= MOST_SITES:
            raise ModelError(f"The model makes more than {MOST_SITES:,} sites. Replace its loop with a plate.")
        if not isinstance(fn, torch.distributions.Distribution):
            raise ModelError(f"Site {name!r} samples from a {type(fn).__name__}. Use one of pyro.distributions.")
        base, mask = unwrap(fn, msg["mask"])
        if isinstance(base, dist.Delta) and (mask is False or value is None):
            value = base.v if value is None else value
            site, value = self.recorder.unwatched(self.describer.deterministic, msg, value)
        else:
            parts = Parts(base, take_apart(base), mask, _scale(msg, base))
            site, value = self.recorder.unwatched(self._settle, msg, parts)
        self.sites[name] = site
        msg["value"], msg["done"] = value, True

    def _settle(self, msg: dict[str, Any], parts: Parts) -> tuple[Site, Tensor]:
        """Describe the site, attach its data if it has any, and choose the value that the model goes on with."""
        site, observed, long = self.describer.random(msg, parts), msg["value"], self.recorder.long
        if site.spec is None:
            return site, observed
        example = self.memory.examples.get(site.name) if self.recorder.interner is None else None
        example = self.memory.examples[site.name] = arbitrary(site, parts.base, long) if example is None else example
        site = self.intake.attach(site.but(example=example), observed)
        if site.expression is not None:
            return site, observed
        if site.data is None or site.name in self.values:
            return site, self._hand_over(site, self.values.setdefault(site.name, example))
        if site.shape[:1] == (long,):
            return site, self._hand_over(site, example, shape_only=True)
        return site, self._hand_over(site, site.observed_values())

    def _hand_over(self, site: Site, value: Tensor, shape_only: bool = False) -> Tensor:
        value = value.expand(site.shape) if self.recorder.long else value.expand(site.shape).clone()
        return self.recorder.track(value, "site", site.name, is_shape_only=shape_only)


def _scale(msg: dict[str, Any], base: Any) -> Tensor | None:
    """Over the batch shape of the distribution inside any `to_event`."""
    if not isinstance(msg["scale"], Tensor) and msg["scale"] == 1:
        return None
    return torch.as_tensor(msg["scale"])[(..., *[None] * (len(msg["fn"].event_shape) - len(base.event_shape)))]


def _users_line(error: Exception) -> str:
    libraries = ("torch.", "pyro.", "platelet.tracing.", "numpy.", "contextlib")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not f"{frame.f_globals.get('__name__')}.".startswith(libraries):
            return f" at {frame.f_code.co_filename}, line {line}"
    return ""
