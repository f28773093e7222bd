"""One run of a model: a Pyro handler that describes each site and hands back a value for it."""

import os
import sys
import traceback
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from platelet.errors import ModelError, PlateletError
from platelet.ir.graph import Node, Replay
from platelet.tracing.binding import Binding
from platelet.tracing.intake import Intake
from platelet.tracing.pyro_hooks import sizing_plates
from platelet.tracing.recording.describing import Describer, Parts
from platelet.tracing.recording.examples import arbitrary
from platelet.tracing.recording.interner import Interner
from platelet.tracing.recording.recorder import NeedsValuesError, Recorder
from platelet.tracing.recording.specs import take_apart, unwrap
from platelet.tracing.site import Site

MOST_SITES = 200_000
_LIBRARIES = ("torch.", "pyro.", "platelet.tracing.", "numpy.", "contextlib")
_ID_ADVICE = (
    ". Ids must count from 0 with no holes. Give the column as text or as a pandas Categorical, and Platelet numbers "
    "its groups."
)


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
        if name in self._filled:
            return self._binding.filled(name, rows)
        return torch.from_numpy(self._binding.dense(name, rows))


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
        self.intake = Intake(binding, self.recorder.replay)
        self._filled = frozenset(filled)

    def run(self) -> "Tracer":
        arrays = {name: self._pass(name) for name in (*self.binding.arrays, *self.binding.absent)}
        try:
            with sizing_plates(self._whole_plate), self, self.recorder:
                self.binding.call(arrays)
        except Exception as error:
            if isinstance(error, torch.linalg.LinAlgError) and self.recorder.interner is None:
                raise  # to an engine this means a density of zero
            if isinstance(error, PlateletError | NeedsValuesError):
                raise
            advice = _ID_ADVICE if isinstance(error, IndexError) and self.recorder.is_lookup_at_fault else ""
            place = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise ModelError(
                f"The model raised {type(error).__name__}{place and ' at '}{place}: {error}{advice}"
            ) from error
        return self

    # Arguments and plates

    def _pass(self, name: str) -> Tensor:
        shape = self.binding.array(name).shape
        shape_only = shape[:1] == (self.recorder.long,)
        value = self._leaves.argument(name, 1).expand(shape) if shape_only else self._leaves.argument(name)
        self.recorder.frozen.name(value, name)
        return self.recorder.track(value, "argument", name, is_shape_only=shape_only)

    def _whole_plate(self, original: Any, name: str, size: Any = None, *_: Any) -> tuple[int, int, Tensor | None]:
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
        self.sites[name] = site.but(line=_users_line(traceback.walk_stack(sys._getframe()), is_short=True))
        msg["value"], msg["done"] = value, True

    def _settle(self, msg: dict[str, Any], parts: Parts) -> tuple[Site, Tensor]:
        """Describe the site, attach its data if it has any, and choose the value that the model goes on with."""
        site, observed, long = self.describer.random(msg, parts), msg["value"], self.recorder.long
        if site.spec is None:
            return site, observed
        example = self.memory.examples.get(site.name) if self.recorder.interner is None else None
        example = self.memory.examples[site.name] = arbitrary(site, parts.base, long) if example is None else example
        site = self._with_data(site.but(example=example), observed)
        if site.expression is not None:
            return site, observed
        if site.data is None or site.name in self.values:
            return site, self._hand_over(site, self.values.setdefault(site.name, example))
        if site.shape[:1] == (long,):
            return site, self._hand_over(site, example, shape_only=True)
        return site, self._hand_over(site, site.observed_values())

    def _with_data(self, site: Site, observed: Any) -> Site:
        """The runs of a reading share what they find, so that the data is read once."""
        if observed is None or self.intake.columns(site):
            node = None
        else:
            recorder = self.recorder
            node = recorder.node(observed if isinstance(observed, Tensor) else recorder.made(torch.as_tensor(observed)))
        if node is not None and node.sites:
            return site.but(expression=node, holds_data=True)
        if node is not None and site.name in self.binding.forget and not node.arguments:
            return site
        key: tuple[Any, ...] = site.name, site.shape, node, self._filled
        if self.recorder.interner is None:  # an unrecorded run cannot tell its nodes, and takes the latest data
            key = key[:2]
        site = self.intake.attach(site.but(observed=node), self.memory.observed.get(key))
        self.memory.observed[key] = self.memory.observed[key[:2]] = site
        scalars = {name for name, value in self.binding.constants.items() if value is observed and name != "n"}
        return site.but(fed_by=site.fed_by | scalars) if node is not None and scalars else site

    def _hand_over(self, site: Site, value: Tensor, shape_only: bool = False) -> Tensor:
        value = value.expand(site.shape) if self.recorder.long else value.expand(site.shape).clone()
        argument = next((key for key, name in self.intake.aliases.items() if name == site.name), None)
        self.recorder.frozen.name(value, argument or site.name)
        return self.recorder.track(value, "site", site.name, is_shape_only=shape_only)


def _scale(msg: dict[str, Any], base: Any) -> Tensor | None:
    """Over the batch shape of the distribution inside any `to_event`."""
    if not isinstance(msg["scale"], Tensor) and msg["scale"] == 1:
        return None
    return torch.as_tensor(msg["scale"])[(..., *[None] * (len(msg["fn"].event_shape) - len(base.event_shape)))]


def _users_line(frames: Iterable[tuple[FrameType, int]], is_short: bool = False) -> str:
    """The innermost line that is not a library's. A short one, which may be saved, leaves the folder out."""
    for frame, line in frames:
        if not f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES):
            file = frame.f_code.co_filename
            return f"{file.rpartition(os.sep)[2] if is_short else file}, line {line}"
    return ""
