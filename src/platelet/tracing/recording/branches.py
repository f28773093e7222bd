"""Merge the runs of a model that branches in Python on discrete sites into one straight-line program.

Where the runs differ, the merged site chooses among them with `torch.where`. A site that some runs lack is masked
there if it is evidence, and otherwise just keeps its prior.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from platelet.errors import ModelError
from platelet.ir.graph import Node, constant
from platelet.tracing.composites import Switch
from platelet.tracing.constructors import Call, Slot
from platelet.tracing.site import Site
from platelet.tracing.spec import DistributionSpec

Choice = tuple[int, ...]  # a code for each site that is branched on


def merge_branches(deciders: Sequence[Site], runs: dict[Choice, dict[str, Site]]) -> dict[str, Site]:
    order: list[str] = []
    for sites in runs.values():
        place = len(order)
        for name in reversed(sites):
            if name not in order:
                order.insert(place, name)
            place = order.index(name)
    return {name: _merge(deciders, {choice: sites.get(name) for choice, sites in runs.items()}) for name in order}


def _merge(deciders: Sequence[Site], versions: dict[Choice, Site | None]) -> Site:
    present = {choice: site for choice, site in versions.items() if site is not None}
    first = next(iter(present.values()))
    if len({(s.kind, s.shape, s.cell_shape, s.plates, s.n_states, s.is_flat) for s in present.values()}) > 1:
        raise ModelError(
            f"Site {first.name!r} changes its shape, plates or states from one branch of the model to another. "
            "Give the two versions different names."
        )
    if len({(site.data, site.expression is None) for site in present.values()}) > 1:
        raise ModelError(
            f"Site {first.name!r} is given other data in one branch of the model than in another. Give the two "
            "versions different names, or choose the data with torch.where."
        )

    def choose(part: Callable[[Site], Node | None], default: Any = None, absent: Any = None) -> Node | None:
        options = {choice: part(site) for choice, site in present.items()}
        if absent is not None:
            options |= dict.fromkeys(versions.keys() - present.keys(), constant(torch.tensor(absent)))
        if not any(options.values()):
            return None
        filler = None if default is None else constant(torch.tensor(default))
        return _select(deciders, {choice: node or filler for choice, node in options.items()})

    spec = first.spec
    if spec is not None:
        specs = {choice: site.spec for choice, site in present.items() if site.spec}
        forms = list({spec.form: spec for spec in specs.values()}.values())
        if len(forms) > 1 and first.is_latent and len({repr(site.support) for site in present.values()}) > 1:
            raise ModelError(
                f"Site {first.name!r} has another support in each branch of the model. Give each its own name."
            )
        forms = [
            _merge_specs(deciders, {c: spec for c, spec in specs.items() if spec.form == form.form}) for form in forms
        ]
        spec = forms[0] if len(forms) == 1 else _switching_spec(deciders, specs, forms)
    return first.but(
        spec=spec,
        expression=choose(lambda site: site.expression),
        mask=choose(lambda site: site.mask, True, False if first.is_evidence else None),
        scale=choose(lambda site: site.scale, 1.0),
    )


def _merge_specs(deciders: Sequence[Site], specs: dict[Choice, DistributionSpec]) -> DistributionSpec:
    first = next(iter(specs.values()))
    places = range(len(first.nodes))
    return first.with_nodes([_select(deciders, {c: spec.nodes[i] for c, spec in specs.items()}) for i in places])


def _select(deciders: Sequence[Site], options: dict[Choice, Any]) -> Node:
    """A tree of `where` nodes that asks only about the deciders that matter."""
    made: dict[Any, Node] = {}

    def build(depth: int, remaining: dict[Choice, Node]) -> Node:
        if depth == len(deciders):
            return next(iter(remaining.values()))
        site = deciders[depth]
        codes = sorted({choice[depth] for choice in remaining})
        parts = [build(depth + 1, {c: node for c, node in remaining.items() if c[depth] == code}) for code in codes]
        key = depth, tuple(codes), tuple(parts)
        if key not in made:
            leaf = Node("site", site.shape, site.dtype, site.name)
            value = Node("reshape", (), site.dtype, function=Tensor.reshape, args=(leaf, ()))

            def pick(otherwise: Node, case: tuple[int, Node]) -> Node:
                code, part = case
                test = Node("eq", (), torch.bool, function=torch.eq, args=(value, code))
                shape = tuple(torch.broadcast_shapes(part.shape, otherwise.shape))
                return Node("where", shape, part.dtype, function=torch.where, args=(test, part, otherwise))

            cases = [case for case in zip(codes, parts, strict=True) if case[1] is not parts[0]]
            made[key] = reduce(pick, cases, parts[0])
        return made[key]

    return build(0, options)


def _switching_spec(
    deciders: Sequence[Site], specs: dict[Choice, DistributionSpec], forms: list[DistributionSpec]
) -> DistributionSpec:
    numbers = {spec.form: constant(torch.tensor(number)) for number, spec in enumerate(forms)}
    which = _select(deciders, {choice: numbers[spec.form] for choice, spec in specs.items()})
    nodes = which, *(node for spec in forms for node in spec.nodes)
    call = Call(Switch, (("which", Slot()), ("options", tuple(spec.call for spec in forms))))
    event_dims = (0, *(dims for spec in forms for dims in spec.event_dims)) if call.is_portable else ()
    return DistributionSpec(Switch, nodes, forms[0].event_dim, event_dims=event_dims, construction=call)
