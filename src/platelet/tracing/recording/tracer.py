"""One run of a model: a Pyro handler that describes each site and hands back a value for it."""

import os
import sys
import traceback
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.util import sum_rightmost
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import Distribution, constraints, transform_to

from platelet.distributions import MarkovChain
from platelet.errors import ModelError, PlateletError, runs_in
from platelet.ir.graph import Node, Replay, unbroadcast
from platelet.tracing.binding import Binding
from platelet.tracing.intake import Intake
from platelet.tracing.pyro_hooks import sizing_plates, stored_constraint
from platelet.tracing.recording.as_written import AsWritten, Peek
from platelet.tracing.recording.counting import MANY, count_sites, require_room
from platelet.tracing.recording.describing import Describer, Parts
from platelet.tracing.recording.examples import arbitrary
from platelet.tracing.recording.interner import Interner
from platelet.tracing.recording.recorder import NeedsValuesError, Recorder, WideRowsError
from platelet.tracing.recording.specs import acts_as, take_apart, unwrap
from platelet.tracing.site import Site
from platelet.tracing.spec import Kept

_LIBRARIES = ("torch.", "pyro.", "platelet.tracing.", "numpy.", "contextlib")
_ID_ADVICE = (
    ". Ids must count from 0 with no holes. Give the column as text or as a pandas Categorical, and Platelet numbers "
    "its groups. The plate or table needs a member for each group."
)
_SLIPS = {  # by PyTorch's words for them
    "bitwise_xor": ". A power is written x ** 2, not x ^ 2.",
    "'list' object has no attribute": ". Give a distribution torch.tensor([...]) in place of a list.",
    "must all be instances of Number": " A distribution takes numbers, tensors, and what pyro.sample returns.",
}


@dataclass
class Memory:
    """What the runs of one reading share."""

    rows: int | None = None  # of the data, if a run may raise WideRowsError
    is_counted: bool = False  # the sites are known not to be too many
    observed: dict[Any, Site] = field(default_factory=dict)
    examples: dict[str, Tensor] = field(default_factory=dict)  # a param site's stays its initial value
    sizes: dict[str, int] = field(default_factory=dict)  # of plates that declare none
    supports: dict[str, constraints.Constraint] = field(default_factory=dict)  # of param sites
    deltas: dict[str, bool] = field(default_factory=dict)  # those that only name a value: whether each has a density
    apart: set[str] = field(default_factory=set)  # deterministic sites that the model tells from what it passed them


class Statement(NamedTuple):
    """What Pyro would compute a site's density from. `observed` came with it, and `value` went back to the model."""

    fn: Distribution
    observed: Any
    value: Tensor
    scale: Tensor | float
    mask: Tensor | bool | None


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
        self.recorder.rows = memory.rows
        self.describer = Describer(binding, self.recorder, memory.sizes)
        self.intake = Intake(binding, self.recorder.replay)
        self.statements: dict[str, Statement] = {}
        self.unfollowed: list[str] = []  # how latents reach distributions unrecorded
        self._masks: dict[str, Tensor] = {}  # those that Pyro holds as the model gave them
        self._filled, self._given = frozenset(filled), (*binding.arrays, *binding.absent)

    def run(self) -> "Tracer":
        arrays = {name: self._pass(name) for name in self._given}
        self.recorder.before_long_loop = self._count_sites
        comparing = self.recorder.codebooks.comparing(lambda tensor: self.recorder.known_node(tensor) is not None)
        try:
            with sizing_plates(self._whole_plate), comparing, self, self.recorder:
                self.binding.call(arrays)
        except Exception as error:
            if isinstance(error, torch.linalg.LinAlgError) and self.recorder.interner is None:
                raise  # to an engine this means a density of zero
            if isinstance(error, PlateletError | NeedsValuesError | WideRowsError):
                raise
            is_bad_id = isinstance(error, IndexError) and self.recorder.is_lookup_at_fault
            advice = _ID_ADVICE if is_bad_id else next((fix for sign, fix in _SLIPS.items() if sign in str(error)), "")
            place = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
            raise ModelError(
                f"The model raised {type(error).__name__}{place and ' at '}{place}: {error}{advice}"
            ) from error
        finally:
            self.recorder.before_long_loop = None  # a cycle would keep the data alive too long
        for name, mask in self._masks.items():  # Pyro reads them after the run, and so sees what was written since
            self.sites[name] = self.sites[name].but(mask=self.recorder.node(mask))
        self.recorder.codebooks.refuse_lost_labels(self._holds_dates)
        by_text = {book.name for book in self.recorder.codebooks.books if book.consulted}
        for site in self.sites.values() if self.binding.is_training else ():
            self.intake.require_clear_codes(site, by_text)
        self._require_one_coding()
        return self

    def _holds_dates(self, name: str) -> bool:
        return name in self.binding.arrays and self.binding.arrays[name].dates is not None

    def _require_one_coding(self) -> None:
        """An argument that is a site's data stands for that site, whose states may be in another order."""
        for book in self.recorder.codebooks.books:
            site = self.sites.get(self.intake.aliases.get(book.name, ""))
            if book.consulted and site is not None and site.labels[: len(book.labels)] != book.labels:
                raise ModelError(
                    f"The model compares {book.name!r} with a label, but that is the data of site {site.name!r}, which "
                    f"numbers its states differently. Compare what pyro.sample({site.name!r}, ...) returns."
                )

    # Arguments and plates

    def _pass(self, name: str) -> Tensor:
        shape = self.binding.array(name).shape
        shape_only = shape[:1] == (self.recorder.long,)
        value = self._leaves.argument(name, 1).expand(shape) if shape_only else self._leaves.argument(name)
        self.recorder.frozen.name(value, name)
        if labels := self.binding.labels_of(name):
            self.recorder.codebooks.add(value, name, labels)
        return self.recorder.track(value, "argument", name, is_shape_only=shape_only)

    def _whole_plate(
        self, original: Any, name: str, size: Any = None, subsample_size: Any = None, subsample: Any = None, *_: Any
    ) -> tuple[int, int, Tensor | None]:
        """All its members, unless the model names those that it wants."""
        if subsample is not None and not self.recorder.unwatched(self._is_every_member, subsample, size):
            return int(size), len(subsample), subsample
        size = self.binding.sizes.get(name, size if size is not None else self.memory.sizes.get(name))
        if size is None:
            return -1, -1, None
        return int(size), int(size), self.recorder.unwatched(self.recorder.plate_indices, int(size))

    def _is_every_member(self, subsample: Any, size: int) -> bool:
        """Whether it is `torch.arange(size)`, and so would be for other rows too."""
        origin = self.recorder.node(subsample).origin if isinstance(subsample, Tensor) else None
        return origin is not None and origin.op == "arange" and origin.shape == (size,)

    # Sites

    def _pyro_param(self, msg: dict[str, Any]) -> None:
        name, initial = msg["name"], (*msg["args"], None)[1]
        if msg["value"] is not None:  # a handler such as `substitute` has fixed it
            if name not in self.sites:
                value = torch.as_tensor(msg["value"])
                fixed = {"fn": dist.Delta(value, event_dim=value.dim()), "cond_indep_stack": (), "mask": False}
                self._pyro_sample(msg | fixed | {"value": value})
            return
        if name not in self.sites:
            self.recorder.unwatched(self._declare_param, msg, initial)
        # A module may take what it is given in place of its parameter, and keep it after the fit.
        msg["value"], msg["done"] = initial if id(initial) in self.recorder.stand_ins else self.values[name], True

    def _declare_param(self, msg: dict[str, Any], initial: Any) -> None:
        name, memory = msg["name"], self.memory
        if name not in memory.examples:
            self._require_fixed_constraint(name, msg["kwargs"].get("constraint"))
            first, memory.supports[name] = self._initial_value(msg, initial)
            memory.examples[name] = first.detach().double().clone()
        example, support = memory.examples[name], memory.supports[name]
        shape = tuple(example.shape)
        site = Site(name, "param", shape, example.dtype, len(shape), (), (), support, example, role="parameter")
        self.sites[name] = site
        value = self.values[name] = self._hand_over(site, self.values.get(name, example))
        value.unconstrained = partial(transform_to(support).inv, value)  # type: ignore[attr-defined]
        if isinstance(initial, torch.nn.Parameter) and support is constraints.real:
            self.recorder.stand_ins[id(initial)] = value

    def _require_fixed_constraint(self, name: str, constraint: Any) -> None:
        for part in getattr(constraint, "__dict__", {}).values():
            if isinstance(part, constraints.Constraint):
                self._require_fixed_constraint(name, part)
            elif isinstance(part, Tensor):
                for other in sorted(self.recorder.node(part).sites):
                    if self.sites[other].is_latent:
                        raise ModelError(
                            f"The constraint of the parameter {name!r} moves with {other!r}. Give a parameter with a "
                            f"fixed constraint to the distance between them, as in {other} + gap."
                        )

    def _initial_value(self, msg: dict[str, Any], initial: Any) -> tuple[Tensor, constraints.Constraint]:
        """With its constraint. What the statement leaves out comes from the store, where PyroParam keeps both."""
        name, declared = msg["name"], msg["kwargs"].get("constraint", constraints.real)
        first = msg["fn"](name) if initial is None else initial() if callable(initial) else initial
        first, stored = self.recorder.filled_in(first), stored_constraint(name) or constraints.real
        if declared is constraints.real and stored is not constraints.real:
            if (held := pyro.get_param_store()[name]).shape == first.shape:
                return held, stored
        return first, declared

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        name, fn, value = msg["name"], msg["fn"], msg["value"]
        if name in self.sites:
            raise ModelError(f"Site {name!r} is sampled twice. Give each its own name, such as f'{name}_{{i}}'.")
        require_room(len(self.sites))
        if len(self.sites) == MANY:
            self.recorder.unwatched(self._count_sites)
        if not isinstance(fn, Distribution):
            raise ModelError(f"Site {name!r} samples from a {type(fn).__name__}. Use one of pyro.distributions.")
        base, mask = unwrap(fn, msg["mask"])
        line = _users_line(traceback.walk_stack(sys._getframe()), is_short=True)
        if acts_as(base, dist.Delta) and (mask is False or self.recorder.unwatched(self._names_a_value, msg, base)):
            value = base.v if value is None else value
            value = self.recorder.stand_ins.get(id(value), value)
            site, value = self.recorder.unwatched(self.describer.deterministic, msg, value, name in self.memory.apart)
            self.sites[name] = site.but(line=line)
            if mask is not False and self.memory.deltas[name]:
                self._add_density(msg, base, mask)
        else:
            if self._is_literal(value, msg):
                msg["value"] = value.expand(fn.batch_shape)
            if isinstance(mask, Tensor) and mask is msg["mask"] and not acts_as(base, MarkovChain):
                self._masks[name] = mask
            parts = Parts(base, take_apart(base), mask, _scale(msg, base))
            site, value = self.recorder.unwatched(self._settle, msg, parts)
            self.sites[name] = site = site.but(line=line)
            self.statements[name] = Statement(fn, msg["value"], value, msg["scale"], msg["mask"])
            if site.spec is not None and parts.arguments is None and not site.is_chain:
                self.recorder.unwatched(self._look_inside, site, base, value)
        msg["value"], msg["done"] = value, True

    def _is_literal(self, observed: Any, msg: dict[str, Any]) -> bool:
        """Whether it is one number that the model itself states for each member of a plate, and is no data."""
        is_number = isinstance(observed, Tensor) and not observed.dim() and not msg["fn"].event_shape
        is_plated = any(frame.vectorized for frame in msg["cond_indep_stack"])
        return is_number and is_plated and self.recorder.known_node(observed) is None

    def _count_sites(self) -> None:
        if not self.memory.is_counted:
            self.memory.is_counted = True
            count_sites(self.binding, {name: self._leaves.argument(name).clone() for name in self._given})

    def _names_a_value(self, msg: dict[str, Any], delta: Any) -> bool:
        """Whether a Delta is at its own point, as a reparameteriser's is, and is not observed at another."""
        name, value, deltas = msg["name"], msg["value"], self.memory.deltas
        if value is not None and self.recorder.interner is None:  # an unrecorded run cannot tell
            is_own = name in deltas
        else:
            is_own = value is None or (isinstance(value, Tensor) and self._source(value) is self._source(delta.v))
        if is_own and not deltas.get(name):
            density = self.recorder.node(delta.log_density).constant
            deltas[name] = density is None or bool(unbroadcast(density).any())
        return is_own

    def _source(self, tensor: Tensor) -> Node:
        node = self.recorder.node(tensor)
        while node.op == "expand":
            node = node.inputs[0]
        return node if node.constant is None else self.recorder.node(unbroadcast(tensor).squeeze())

    def _add_density(self, msg: dict[str, Any], delta: Any, mask: Tensor | bool) -> None:
        """A Delta's `log_density`, as a factor."""
        fn, density = msg["fn"], delta.log_density
        density = density.expand(torch.broadcast_shapes(density.shape, delta.batch_shape))
        density = density if mask is True else torch.where(mask, density, 0.0)  # type: ignore[arg-type]
        unit = dist.Unit(sum_rightmost(density, fn.event_dim - delta.event_dim))
        factor = {"name": f"{msg['name']}_log_density", "fn": unit, "value": unit.sample(), "mask": None, "infer": {}}
        self._pyro_sample(msg | factor)

    def _look_inside(self, site: Site, fn: Distribution, value: Tensor) -> None:
        """For a distribution that is not known by its constructor, and so may use anything that the run made."""
        recorder = self.recorder
        assert site.spec is not None
        if recorder.interner is None:
            spec = replace(site.spec, construction=Kept(AsWritten(fn, recorder.stand_ins)))
            self.sites[site.name] = site.but(spec=spec)
            return
        peek = Peek(fn, value, recorder.stand_ins)
        reached = [node for node in map(recorder.known_node, peek.reached) if node is not None]
        if any(map(recorder.is_shape_only, peek.reached)):
            raise NeedsValuesError
        if latents := sorted({name for node in reached for name in node.sites if self.sites[name].is_latent}):
            self.unfollowed.append(f"the distribution of {site} reaches {latents[0]!r} through a function or a module")
        if peek.exits:
            used = [node for node in (*site.spec.nodes, *reached, recorder.node(value)) if self._has_gradient(node)]
            recorder.escapes += [(peek.exits[0], node) for node in used]

    def _has_gradient(self, node: Node) -> bool:
        return any(self.sites[name].is_latent and not self.sites[name].is_discrete for name in node.sites)

    def _settle(self, msg: dict[str, Any], parts: Parts) -> tuple[Site, Tensor]:
        """Describe the site, attach its data if it has any, and choose the value that the model goes on with."""
        site, observed, long = self.describer.random(msg, parts), msg["value"], self.recorder.long
        if site.spec is None:
            return site, observed
        example = self.memory.examples.get(site.name) if self.recorder.interner is None else None
        example = self.memory.examples[site.name] = self._fresh(site, parts) if example is None else example
        site = self._with_data(site.but(example=example), observed)
        if site.expression is not None:
            return site, observed
        if site.data is None or site.name in self.values:
            return site, self._hand_over(site, self.values.setdefault(site.name, example))
        if site.shape[:1] == (long,):
            return site, self._hand_over(site, example, shape_only=True)
        return site, self._hand_over(site, site.observed_values())

    def _fresh(self, site: Site, parts: Parts) -> Tensor:
        """A model that sets the seed would otherwise get the same value in every run."""
        example, long = arbitrary(site, parts.base, self.recorder.long), self.recorder.long
        before = self.memory.examples.get(site.name)
        is_same = before is not None and not site.is_discrete and unbroadcast(before).equal(unbroadcast(example))
        return arbitrary(site, parts.base, long) if is_same else example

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
        if site.states and (site.is_chain or not site.event_dim):
            self.recorder.codebooks.add(value, site.name, site.states)
        return self.recorder.track(value, "site", site.name, is_shape_only=shape_only)


def _scale(msg: dict[str, Any], base: Any) -> Tensor | None:
    """Over the batch shape of the distribution inside any `to_event`."""
    if not isinstance(msg["scale"], Tensor) and msg["scale"] == 1:
        return None
    return torch.as_tensor(msg["scale"])[(..., *[None] * (len(msg["fn"].event_shape) - len(base.event_shape)))]


def _users_line(frames: Iterable[tuple[FrameType, int]], is_short: bool = False) -> str:
    """The innermost line that is not a library's. A short one, which may be saved, leaves the folder out."""
    for frame, line in frames:
        if not runs_in(frame, _LIBRARIES):
            file = frame.f_code.co_filename
            return f"{file.rpartition(os.sep)[2] if is_short else file}, line {line}"
    return ""
