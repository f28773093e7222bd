"""A model's fixed numbers as small dots: its numeric arguments by name, and other numbers by their usual symbols."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real

import networkx as nx

from platelet.draw import captions, labels, symbols
from platelet.draw.families import unused
from platelet.draw.merging import site_of
from platelet.draw.outline import Outline
from platelet.errors import PlateletError, did_you_mean
from platelet.ir.graph import Node, ancestors, flatten, unbroadcast
from platelet.tracing import Program, Site
from platelet.tracing.reader import read_bound

_SYMBOLS = {
    **{"loc": "m", "scale": "s", "df": "ν", "rate": "λ", "probs": "p", "total_count": "n", "low": "a", "high": "b"},
    **{"concentration": "α", "concentration1": "a", "concentration0": "b"},
    **{"covariance_matrix": "Σ", "precision_matrix": "Λ", "scale_tril": "L"},
}
_OF_GAMMA = {"concentration": "a", "rate": "b"}
_FACTORS = (0.875, 1.125, 0.03125, 32.0)
_EXTREMES = (1e-4, 1e4, -1e4)  # past any bound that the model puts on an argument, as max(b, 2.0) does


def users_of_arguments(outline: Outline, wanted: Collection[str] | None) -> dict[str, set[str]]:
    """The families that each numeric argument feeds, found by varying it alone. A size feeds none."""
    program, binding = outline.program, outline.program.binding
    given = {name: parameter.default for name, parameter in binding.parameters.items() if name not in binding.arrays}
    numbers = {
        name: value
        for name, value in (given | binding.constants).items()
        if isinstance(value, Real) and not isinstance(value, bool) and name != "n" and name not in outline.invented
    }
    for name in (name for name in wanted or () if name not in numbers):
        raise PlateletError(
            f"hyperparameters= names {name!r}, which is no numeric argument of the model.{did_you_mean(name, numbers)}"
        )
    users = {}
    for name in (name for name in numbers if wanted is None or name in wanted):
        changed = set().union(*_changed_sites(program, name, float(numbers[name])))
        if changed:
            users[name] = {outline.places[site][0].name for site in changed}
        elif wanted is not None:
            raise PlateletError(f"hyperparameters= names {name!r}, but no distribution follows it, except in size.")
    return users


def _changed_sites(program: Program, argument: str, value: float) -> Iterator[list[str]]:
    """For each other value that the model accepts, the sites that differ."""
    binding, layout = program.binding, [(site.name, site.shape) for site in program.sites.values()]
    # A count stays whole: first try its neighbour, which also shows whether it is a size.
    others = (
        [int(value) + 1] if type(binding.constants.get(argument, binding.parameters[argument].default)) is int else []
    )
    for other in (*others, *(value * factor if value else factor for factor in _FACTORS), *_EXTREMES):
        table = replace(binding.table, constants=binding.table.constants | {argument: other})
        try:
            varied = read_bound(replace(binding, table=table, is_proven=program.opacity is None))
        except PlateletError:
            continue
        if [(site.name, site.shape) for site in varied.sites.values()] != layout:
            return
        yield [name for name, site in program.sites.items() if _numbers(site) != _numbers(varied.sites[name])]
        if len(ancestors(varied.nodes)) > 4 * len(ancestors(program.nodes)):
            return  # it counts the steps of a computation, which an extreme would make endless


def _numbers(site: Site) -> list[Hashable]:
    """Every number that is written into a site's distribution."""
    found: list[Hashable] = [site.spec.family, site.spec.options] if site.spec else []
    for root in site.nodes:
        for node in ancestors([root], lambda node: not node.name):
            if node.constant is not None:
                found.append(unbroadcast(node.constant).detach().to_dense().numpy().tobytes())
            elif not node.name:
                found += [repr(part) for part in flatten((node.args, node.kwargs)) if not isinstance(part, Node)]
    return found


def with_dots(graph: nx.DiGraph, outline: Outline, users: Mapping[str, set[str]], literals: bool) -> nx.DiGraph:
    """With `literals`, a site that follows no argument gets a dot for its own numbers."""
    sites = {site_of(graph, node): data.get("sites", [site_of(graph, node)]) for node, data in graph.nodes(data=True)}
    dots: dict[str, tuple[dict[str, object], list[str]]] = {
        unused(name, sites): ({"is_symbol": True}, [site for site in sites if families.intersection(sites[site])])
        for name, families in users.items()
    }
    fed = {site for _, children in dots.values() for site in children}
    fixed = {site: _fixed(outline, names) for site, names in sites.items() if literals and site not in fed}
    counts = Counter(letter for numbers in fixed.values() for letter in numbers)
    counts.update(str(symbols.symbol(name)) for name in (*sites, *dots))
    for site, numbers in fixed.items():
        if numbers:
            owner = symbols.symbol(site) if any(counts[letter] > 1 for letter in numbers) else labels.joined()
            dots[unused(f"{site} prior", sites)] = {"label": _label(numbers, owner)}, [site]

    result = nx.DiGraph(**graph.graph)
    for name, (attributes, _) in dots.items():
        result.add_node(name, kind="constant", observed=False, plates=(), letters=(), subscripts=(), **attributes)
    result.add_nodes_from(graph.nodes(data=True))
    result.add_edges_from((parent, child, edge) for child in graph for parent, edge in graph.pred[child].items())
    for name, (_, children) in dots.items():
        members = (node for node, kind in graph.nodes(data="kind") if kind != "ellipsis")
        result.add_edges_from(((name, node) for node in members if site_of(graph, node) in children), lags=(0,))
    return result


def _fixed(outline: Outline, names: Sequence[str]) -> dict[str, str]:
    """The arguments that are fixed in all these families, with their value if they share one."""
    values: list[dict[str, str]] = []
    for site in (
        site for name in names if name in outline.families for site in outline.families[name].members.values()
    ):
        spec = site.spec
        usual = _SYMBOLS | (_OF_GAMMA if spec and spec.family.__name__.endswith("Gamma") else {})
        pairs = zip(spec.names, spec.nodes, strict=False) if spec else ()
        constant = ((name, node) for name, node in pairs if not node.sites and not node.arguments)
        values.append({usual.get(name, name): captions.numbers(outline, node) for name, node in constant})
    first, *others = values or [{}]
    return {
        letter: text if all(other[letter] == text for other in others) else "…"
        for letter, text in first.items()
        if all(letter in other for other in others)
    }


def _label(numbers: Mapping[str, str], owner: labels.Typeset) -> labels.Typeset:
    """Such as "a = 2, b = 2". A letter that stands elsewhere too has its site as a subscript."""
    below = labels.raised(str(owner), labels.BELOW)
    parts = (
        labels.joined(labels.formula(letter), below, "" if text == "…" else f" = {text}")
        for letter, text in numbers.items()
    )
    return labels.joined(*parts, between=", ")
