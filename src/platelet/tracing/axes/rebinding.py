"""Bind other members of some axes to a program's graph. Whatever is used whole keeps its training value."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import pyro.distributions as dist
import torch
from torch import Tensor

from platelet.errors import DataError, NotApplicableError
from platelet.ir.graph import Node, Replay, Shape, blank, constant
from platelet.ir.relations import lookups
from platelet.ir.resizing import Use, rebuild, sources
from platelet.ir.sizes import grown, grows, with_more_rows
from platelet.tracing.binding import Binding
from platelet.tracing.checks import sees_gaps
from platelet.tracing.implied import in_plate
from platelet.tracing.intake import Intake
from platelet.tracing.program import Program
from platelet.tracing.recording.describing import count_states
from platelet.tracing.recording.examples import arbitrary
from platelet.tracing.site import Plate, Site
from platelet.tracing.supports import base_support, has_moving_bounds, support_of
from platelet.tracing.trails import trail_of, uses_of


@dataclass(frozen=True, eq=False)
class Resizer:
    """Rebuilds sites with some axes at other sizes. Raises NotApplicableError where the graph does not allow it."""

    program: Program
    sizes: Mapping[str, int]  # by axis
    binding: Binding  # has the arrays along those axes

    @cached_property
    def names(self) -> dict[Plate, str]:
        plates, axes = self.program.plates, self.program.axes
        return {plates[plate]: name for name in self.sizes for plate in axes[name].repeats if plate in plates}

    @cached_property
    def keys(self) -> set[str]:
        return {key for name in self.sizes for key in self.program.axes[name].keys}

    @cached_property
    def sites(self) -> dict[str, Site]:
        """Those that change, the deterministic ones put in the plates that they run along."""
        program = self.program
        found = {name: site for name, site in program.sites.items() if not self.names.keys().isdisjoint(site.plates)}
        for plate, name in self.names.items():
            for site, axis in program.axes[name].derived.items():
                if site in program.sites and site not in found:
                    found[site] = in_plate(program.sites[site], plate, axis) or program.sites[site]
        return {name: site for name, site in found.items() if site.plates}

    def touches(self, node: Node) -> bool:
        return not (self.keys.isdisjoint(node.arguments) and self.sites.keys().isdisjoint(node.sites))

    def sources(self, use: Use) -> list[Use] | None:
        return sources(use)

    def whole(self, node: Node) -> Node | None:
        """What stands for a value that is used whole; None if it is to be rebuilt from its inputs."""
        if not self.touches(node):
            return node
        if self.program.is_data(node):
            return constant(self.program.fixed(node))
        if node.op == "site":
            raise NotApplicableError(f"each member uses all of {self.program.sites[node.name]}, which would change")
        return None

    def leaf(self, use: Use) -> Node:
        node, shape = use.node, use.shape(self.sizes)
        if node.op == "site" and node.name in self.sites:
            return Node("site", shape, node.dtype, node.name)
        if node.op == "argument" and node.name in self.keys:
            return Node("argument", shape, checked_dtype(self.binding, node.name, shape), node.name)
        if node.inputs or any(node.shape[axis] > 1 for axis, _ in use.along):
            return self.stop(use)
        return Node("expand", shape, node.dtype, function=Tensor.expand, args=(node, shape))

    def stop(self, use: Use) -> Node:
        node = use.node
        what = f"{node.op}() of all of them" if node.inputs else repr(node.name) if node.name else "a fixed array"
        raise NotApplicableError(f"the members of {min(name for _, name in use.along)!r} get their values from {what}")

    def rebuilt(self, uses: Iterable[Use]) -> dict[Use, Node]:
        def replacement(use: Use) -> Node | None:
            if not use.along:
                return self.whole(use.node)
            return self.leaf(use) if self.sources(use) is None else None

        return rebuild(uses, self.sizes, replacement, self.sources)

    def resized(self, sites: Collection[Site], extra: Collection[Use] = ()) -> tuple[dict[str, Site], dict[Use, Node]]:
        """The sites in their new shapes, with their old data, and what any `extra` uses have become."""
        uses = {site.name: uses_of(site, self.names) for site in sites}
        done = self.rebuilt([*(use for own in uses.values() for use in own), *extra])
        return {s.name: self._reshaped(s.with_nodes(done[use] for use in uses[s.name])) for s in sites}, done

    def _reshaped(self, site: Site) -> Site:
        shape = list(site.shape)
        plates = [replace(p, size=self.sizes[self.names[p]]) if p in self.names else p for p in site.plates]
        for plate in plates:
            shape[site.axis(plate)] = plate.size
        return reshaped(site, tuple(shape), tuple(plates)) if site.name in self.sites else site


class GroupResizer(Resizer):
    """Also resizes the tables that an index looks members up in."""

    @cached_property
    def _tables(self) -> dict[Node, set[tuple[int, str]]]:
        found: dict[Node, set[tuple[int, str]]] = {}
        for lookup in lookups(self.program.nodes):
            for plate in trail_of(self.program, lookup.table, lookup.axis).plates:
                if name := self.names.get(self.program.plates[plate]):
                    found.setdefault(lookup.node, set()).add((lookup.axis, name))
        return found

    @cached_property
    def _indices(self) -> frozenset[str]:
        return frozenset(key for key, axes in self.program.groups.items() if not self.sizes.keys().isdisjoint(axes))

    def sources(self, use: Use) -> list[Use] | None:
        inputs = sources(use)
        if inputs is None or use.node not in self._tables:
            return inputs
        place = int(use.node.op == "embedding")
        inputs[place] = Use(inputs[place].node, inputs[place].along | self._tables[use.node])
        return inputs

    def whole(self, node: Node) -> Node | None:
        return None if node.inputs and node.arguments & self._indices and self.touches(node) else super().whole(node)


def checked_dtype(binding: Binding, key: str, shape: Shape) -> torch.dtype:
    array = binding.array(key)
    if array.shape != shape:
        raise DataError(f"{key!r} has shape {array.shape}, but {shape} is needed to go with the other data.")
    return getattr(torch, array.dtype.name)


def reshaped(site: Site, shape: Shape, plates: tuple[Plate, ...]) -> Site:
    """With no data, and with the labels of the axes that keep their sizes."""
    example = site.example
    if example.dim() == len(shape):
        example = example[tuple(slice(None if old == new else 1) for old, new in zip(site.shape, shape, strict=True))]
        example = example.expand(shape)
    labels = site.axis_labels and tuple(
        own if own is None or len(own) == size else None for own, size in zip(site.axis_labels, shape, strict=True)
    )
    return site.but(shape=shape, plates=plates, example=example, axis_labels=labels, data=None)


def stub(program: Program, name: str) -> Site:
    """The site with a graph that holds nothing, and says only which sites it depends on."""
    site = program.sites[name]
    sources = [program.sites[source] for source in sorted(site.sources & program.sites.keys())]
    leaves = [Node("site", source.shape, source.dtype, source.name) for source in sources]
    totals = [Node("sum", (), leaf.dtype, function=torch.sum, args=(leaf,)) for leaf in leaves]

    def added(one: Node, other: Node) -> Node:
        return Node("add", one.shape, one.dtype, function=torch.add, args=(one, other))

    nodes = [blank(node) for node in site.nodes]
    nodes[:1] = [reduce(added, totals, node) for node in nodes[:1]]
    return site.but(observed=None, is_stub=True).with_nodes(iter(nodes))


def pooling(program: Program, inside: Collection[str]) -> set[str]:
    """The other sites that use the latents among these."""
    latents = {name for name in inside if program.sites[name].is_latent}
    return {name for name, site in program.sites.items() if name not in inside and site.sources & latents}


def bound(
    program: Program,
    sizes: Mapping[str, int],
    binding: Binding,
    given: Collection[str] = (),
    stubbed: Collection[str] = (),
    resizer: Callable[[Program, Mapping[str, int], Binding], Resizer] = Resizer,
) -> Program:
    """The program on other members of these axes. The sites along them, and those `given`, take their data afresh."""
    resizing = resizer(program, sizes, binding)
    sites = program.sites | {name: without_own_data(site) for name, site in resizing.sites.items()}
    touched = [
        site for site in sites.values() if site.name in resizing.sites or any(map(resizing.touches, site.every_node))
    ]
    sites |= resizing.resized([site for site in touched if site.name not in stubbed])[0]
    shaped = replace(program, sites=sites)
    stubs = {name: stub(shaped, name) for name in stubbed}
    sites |= {name: site.but(data=None) if name in resizing.sites else site for name, site in stubs.items()}
    fresh = (resizing.sites.keys() - stubs.keys()) | set(given)
    return assembled(program, sites, binding, fresh, sizes)


def without_own_data(site: Site) -> Site:
    """Observations that the model closes over belong to the training rows, unless they are the same for any rows."""
    node = site.observed
    if node is None or node.arguments or node.origin is not None or not any(node.constant.stride()):  # type: ignore[union-attr]
        return site
    return site.but(observed=None)


def extended(program: Program, name: str, extra: int, binding: Binding, keeps_summaries: bool = True) -> Program:
    """A program whose sizes are symbols, with this many further members of that axis."""
    axis = program.axes[name]
    along = {site.name for site in program.sites.values() if grows(site.shape)}

    def kept(node: Node) -> Node | None:
        if node.op == "argument" and grows(node.shape):
            shape = grown(node.shape, extra)
            return Node("argument", shape, checked_dtype(binding, node.name, shape), node.name)
        if grows(node.shape) or not keeps_summaries or not program.is_data(node):
            return None
        return constant(program.fixed(node)) if node.sites & along or node.arguments & axis.keys.keys() else None

    nodes = iter(with_more_rows(program.nodes, extra, kept))
    sites = {site.name: site.with_nodes(nodes) for site in program.sites.values()}
    for site in (sites[name] for name in along):
        plates = tuple(replace(plate, size=grown(plate.size, extra)) for plate in site.plates)
        sites[site.name] = reshaped(site, grown(site.shape, extra), plates)
    computed = {name for name, site in sites.items() if site.observed is not None and site.observed.arguments}
    return assembled(program, sites, binding, along | computed, {name: axis.size + extra}, sites.keys())


def assembled(
    program: Program,
    sites: dict[str, Site],
    binding: Binding,
    fresh: Collection[str],
    sizes: Mapping[str, int],
    changed: Collection[str] = (),
) -> Program:
    """The program of these sites, of which the `fresh` ones are yet to take their data from the binding."""
    keys = {key for name in sizes for key in program.axes[name].keys}
    needed = sorted({key for site in sites.values() for key in site.arguments})
    nodes = [node for site in sites.values() for node in site.nodes]
    arguments = {
        key: program.arguments[key] if key in program.arguments and key not in keys else _argument(binding, key, nodes)
        for key in needed
    }
    replay = Replay(lambda node: arguments[node.name] if node.name in arguments else binding.filled(node.name))
    intake = Intake(binding, replay)
    for name, site in sites.items():
        if name in program.silenced and name in fresh:
            site = site.but(is_flat=False)
        if (name in fresh or name in changed) and site.spec is not None:
            site = _recounted(site, replay)
        is_observable = name in fresh and site.kind == "sample" and site.expression is None
        sites[name] = intake.attach(site.but(data=None)) if is_observable else site
    plates = {plate.name: plate for site in sites.values() for plate in site.plates}
    return replace(
        program,
        binding=binding,
        sites=sites,
        arguments=arguments,
        rows=program.rows and plates.get(program.rows.name),
        weights=None if program.rows and program.axis_of(program.rows.name) in sizes else program.weights,
        axes={name: replace(axis, size=sizes.get(name, axis.size)) for name, axis in program.axes.items()},
        escapes=(),
        withheld=program.withheld - set(fresh),
        silenced=program.silenced - set(fresh),
        rerun=None,
    )


def _argument(binding: Binding, key: str, nodes: list[Node]) -> Tensor:
    """A model that looks for the gaps in an argument itself is shown them."""
    has_gaps = key in binding.arrays and binding.gaps(key) is not None
    return binding.filled(key) if has_gaps and not sees_gaps(nodes, key) else torch.from_numpy(binding.dense(key))


def _recounted(site: Site, replay: Replay) -> Site:
    assert site.spec is not None
    if site.spec.family not in (dist.Categorical, dist.Binomial, dist.BetaBinomial):
        return site
    count = count_states(site.spec, replay)
    return site if count == site.n_states else site.but(n_states=count, states=None)


def with_supports(program: Program, names: Iterable[str]) -> Program:
    """Bounds that are tensors belong to the rows that they were computed from, and so do the examples inside them."""
    sites, state = dict(program.sites), program.at({})
    for site in (sites[name] for name in names):
        # A prior's range may have grown with the rows, though its bounds were written as numbers.
        has_range = not site.plates and hasattr(base_support(site.support), "upper_bound")
        if site.spec is not None and (has_moving_bounds(site.support) or has_range):
            base = state.distribution(site)
            site = site.but(support=support_of(base))
            sites[site.name] = site.but(example=arbitrary(site, base, None))
    return program if sites == program.sites else replace(program, sites=sites)
