"""A program as the pictures see it: families, their plates, and what each member depends on."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from platelet.draw.attributes import PlateInfo
from platelet.draw.elements import ALL, DependencyWalk, coordinates
from platelet.draw.families import Index, SiteFamily, gather, unused
from platelet.draw.outcomes import MOST_NEEDS, Outcome
from platelet.errors import ModelError, did_you_mean
from platelet.ir.graph import Node
from platelet.tracing import Program, Site

SPARE_LETTERS = "kmjilrsp"  # Unicode has subscripts for these, which the factorisation's text needs
_USUAL_LETTERS = {"rows": "n", "features": "j", "columns": "j", "classes": "k", "components": "k", "topics": "k"}
_NAMED_BY_LETTER = re.compile(r"(?:.* )?([A-Za-z])")  # "D", or "Courses c"


class Need(NamedTuple):
    """What some cells of a site take from one parent."""

    parent: str  # a family or an input
    table: np.ndarray  # rows of a cell's number, then an index or ALL for each of the parent's plates


class Input(NamedTuple):
    """An argument of the model that is no site's data."""

    name: str
    axes: dict[int, str]  # the plate that each axis of the array runs along, where there is one


class Outline:
    """`invented` arguments hold stand-ins for data; `unsized` plates take their size from those.

    `letters` are the indices that the user chose for some plates.
    """

    def __init__(
        self,
        program: Program,
        observed: Collection[str],
        invented: Collection[str],
        unsized: Collection[str],
        letters: Mapping[str, str],
    ) -> None:
        self.program, self.invented = program, invented
        self._previous: dict[str, np.ndarray] = {}
        self._walk = DependencyWalk(program.fixed, frozenset(invented))
        self._outcomes: dict[tuple[str, str], Outcome] = {}  # by the family that reads it, and its name
        self._unfollowed: list[tuple[str, SiteFamily]] = []
        self._lagged: dict[str, str] = {}  # the families that look back along a vectorised plate
        families, self.chains = gather(list(program.sites.values()))
        self.chains |= {family.plates[-1] for family in families if family.first.is_chain}
        self.families = {family.name: family for family in families}
        self.places = {site.name: (family, at) for family in families for at, site in family.members.items()}
        for name in observed:
            if name not in self.families and name not in program.sites:
                raise ModelError(f"The model has no site {name!r} to shade.{did_you_mean(name, self.families)}")
        self._observed = set(observed)
        self._order = {name: place for place, name in enumerate(program.sites)}
        self._read_outcomes()
        self.chains |= set(self._lagged.values())

        self.ranges = self._ranges()
        # A plate that holds more comes first, and a chain last: the order of products and of unrolled rows.
        held = Counter(plate for family in families for plate in family.axes)
        self.nesting = sorted(held, key=lambda plate: (plate in self.chains, -held[plate]))
        ragged = self._ragged()
        for family in families:
            last = max(family.members.values(), key=lambda site: self._order[site.name])
            recorded = zip(
                family.axes,
                [loop.name for loop in last.loops[: len(family.loops)]] + [plate.name for plate in last.plates],
                strict=True,
            )
            ragged |= {name for name, traced in recorded if traced in unsized}
        self.plates = {
            plate: PlateInfo(letter, None if plate in ragged else len(self.ranges[plate]))
            for plate, letter in self._letters(letters).items()
        }
        self.inputs = self._inputs()

    def _ranges(self) -> dict[str, Sequence[int]]:
        """A loop's members have the numbers in their names, which may skip some."""
        numbers, sizes = defaultdict(set), Counter[str]()
        for family in self.families.values():
            for at, site in family.members.items():
                for loop, index in zip(family.loops, at, strict=True):
                    numbers[loop].add(index)
                for name, plate in zip(family.plates, site.plates, strict=True):
                    sizes[name] = max(sizes[name], plate.size)
        plates = dict.fromkeys(plate for family in self.families.values() for plate in family.axes)
        return {
            plate: sorted({*numbers[plate], *range(sizes[plate])}) if plate in numbers else range(sizes[plate])
            for plate in plates
        }

    def _ragged(self) -> set[str]:
        """Plates and inner loops whose members change from one turn of a loop to the next."""
        ragged, longest = set(), Counter[str]()
        for family in self.families.values():
            for site in family.members.values():
                pairs = zip(family.plates, site.plates, strict=True)
                ragged |= {name for name, plate in pairs if plate.size != len(self.ranges[name])}
            runs = set(Counter(at[:-1] for at in family.members).values())
            if len(runs) > 1:
                ragged.add(family.loops[-1])
            if len(family.loops) > 1:
                longest[family.loops[-1]] = max(longest[family.loops[-1]], *runs)
        return ragged | {loop for loop, run in longest.items() if run < len(self.ranges[loop])}

    def _letters(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """t for a chain, n for the rows, and otherwise a plate's initial where that is a usual index."""
        families = list(self.families.values())
        last = ([family for family in families if family.first.kind == "sample"] or families)[-1]
        named = {plate: match[1].lower() for plate in self.nesting if (match := _NAMED_BY_LETTER.fullmatch(plate))}
        wishes = {plate: plate[:1].lower() for plate in self.nesting if plate[:1].lower() in "ijkmps"}
        wishes |= {plate: _USUAL_LETTERS[plate] for plate in self.nesting if plate in _USUAL_LETTERS}
        if last.axes:
            innermost = max(last.axes, key=self.nesting.index)
            is_crossed = any(innermost in f.axes and {*f.axes} < {*last.axes} for f in self.families.values())
            if not is_crossed:
                wishes[innermost] = "n"
        wishes |= dict.fromkeys(self.chains, "t") | named
        letters = dict(chosen)
        for plate in sorted(
            (plate for plate in self.ranges if plate not in chosen),
            key=lambda plate: (plate not in named, wishes.get(plate, "") not in ("n", "t"), plate not in wishes),
        ):
            options = [
                wishes.get(plate, "k"),
                *SPARE_LETTERS,
                *(f"k{number}" for number in range(len(self.nesting) + 1)),
            ]
            usable = (option for option in options if option not in self.families)
            letters[plate] = next(option for option in usable if option not in letters.values())
        return {plate: letters[plate] for plate in self.nesting}

    def chain_of(self, family: SiteFamily) -> str | None:
        """A family's innermost chain, along which it may look back."""
        if family.first.is_chain:
            return family.plates[-1]
        looped = (loop for loop in reversed(family.loops) if loop in self.chains)
        return next(looped, self._lagged.get(family.name))

    def is_lagged(self, family: SiteFamily) -> bool:
        return family.name in self._lagged

    def previous(self, site: Site) -> np.ndarray:
        """For each step of a MarkovChain, the one before it in its sequence, or -1."""
        if site.name not in self._previous:
            assert site.spec is not None
            node, previous = site.spec.argument("sequence"), np.full(site.shape[-1], -1)
            is_known = node.arguments.isdisjoint(self.invented)
            sequence = self.program.fixed(node).expand(site.shape[-1]).numpy() if is_known else previous.copy()
            order = np.argsort(sequence, kind="stable")
            goes_on = sequence[order[1:]] == sequence[order[:-1]]
            previous[order[1:][goes_on]] = order[:-1][goes_on]
            self._previous[site.name] = previous
        return self._previous[site.name]

    def shading(self, site: Site, cell: Index | None = None) -> tuple[bool, bool]:
        """Whether any, and whether all, of a site or of one of its cells is observed."""
        if site.name in self._observed or self.places[site.name][0].name in self._observed:
            return True, True
        if site.data is None:
            has_rows = self.program.n_rows or self.program.binding.n_rows  # a loop's rows are in no plate
            awaits_data = site.holds_data and (bool(self._walk.invented) or not has_rows)
            return (site.kind == "sample" and (site.is_evidence or awaits_data),) * 2
        missing = site.data.missing
        if missing is None:
            return True, True
        for plate, index in zip(site.plates, cell or (), strict=False):
            missing = missing.narrow(len(site.shape) + site.axis(plate), index, 1)
        return not bool(missing.all()), not bool(missing.any())

    def samples(self, site: Site) -> np.ndarray:
        """A few cells of a site, enough to tell whether an edge pairs like with like."""
        picks = [[0, 1, 2, plate.size // 2, plate.size - 1] for plate in site.plates]
        columns = [np.roll(np.minimum(pick, pick[-1]), shift) for shift, pick in enumerate(picks)]
        return np.unique(np.array(columns).T, axis=0) if columns else np.zeros((1, 0), dtype=np.int64)

    def cells(self, site: Site) -> np.ndarray:
        sizes = tuple(plate.size for plate in site.plates)
        return coordinates(np.arange(math.prod(sizes)), sizes)

    def needs(self, site: Site, cells: np.ndarray) -> Iterator[Need]:
        """The parents of some cells of a site. Each row of `cells` has an index, or ALL, for each plate."""
        found = set()
        for node, table in self._followed(site, cells):
            found.add(node.name)
            if node.op != "argument":
                yield self._from_site(site, self.program.sites[node.name], node, table)
            elif node.name in self.inputs:
                name, axes = self.inputs[node.name]
                yield Need(name, table[:, [0, *(1 + axis for axis in axes)]])
        if site.is_chain:
            before = self.previous(site)[cells[:, 0]]
            family, at = self.places[site.name]
            rows = np.flatnonzero((before >= 0) | ((cells[:, 0] == ALL) & (self.previous(site).max() >= 0)))
            if len(rows):
                yield Need(family.name, np.column_stack([rows, np.tile(at, (len(rows), 1)), before[rows]]).astype(int))
        if self.program.opacity:  # a value that went through Python may have come from any cell
            for name in (name for name in self.program.parents(site) if name not in found):
                yield self._from_site(site, self.program.sites[name], None, np.arange(len(cells))[:, None])

    def _followed(self, site: Site, cells: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
        """Its sources, with the sites that observe an argument in place of those cells of it."""
        for node, table in self._sources(site, cells):
            outcome = self._outcomes.get((self.places[site.name][0].name, node.name)) if node.op == "argument" else None
            for owner, part in outcome.split(table) if outcome else [(None, table)]:
                yield node if owner is None else Node("site", owner.shape, owner.dtype, owner.name), part

    def _sources(self, site: Site, cells: np.ndarray) -> Iterator[tuple[Node, np.ndarray]]:
        spec, roots = site.spec, []
        trailing = [(site.mask, 0), (site.scale, 0), (site.expression, spec.event_dim if spec else 0)]
        if spec is not None:
            guessed = (max(len(node.shape) - len(site.cell_shape), 0) for node in spec.nodes)
            trailing += zip(spec.nodes, spec.event_dims or guessed, strict=True)
        for place, (node, event_dim) in enumerate(trailing):
            if node is not None:
                table = np.full((len(cells), 1 + len(node.shape)), ALL)
                table[:, 0] = np.arange(len(cells))
                for column, plate in enumerate(site.plates):
                    if _has_axis(node, axis := site.cell_axis(plate) - event_dim, plate.size):
                        table[:, axis] = cells[:, column]
                if site.is_chain and place in (3, 4):  # only a first step needs `initial`, and a later one `transition`
                    is_first = self.previous(site)[cells[:, 0]] < 0
                    table = table[(cells[:, 0] == ALL) | (is_first == (place == 3))]
                roots += [(node, table)] * bool(len(table))
        return (pair for pair in self._walk.sources(roots) if pair[0].name != site.name or pair[0].op == "argument")

    def _from_site(self, child: Site, parent: Site, node: Node | None, table: np.ndarray) -> Need:
        family, at = self.places[parent.name]
        # The axes of an unusual distribution were guessed, so they are trusted only along a shared plate.
        is_sure = child.spec is None or child.spec.is_plain
        columns = [table[:, 0], *(np.full(len(table), index) for index in at)]
        for plate in parent.plates:
            axis = parent.axis(plate)
            known = node is not None and _has_axis(node, axis, plate.size) and (is_sure or plate in child.plates)
            columns.append(table[:, axis] if known else np.full(len(table), ALL if plate.size > 1 else 0))
        return Need(family.name, np.column_stack(columns))

    def _read_outcomes(self) -> None:
        """Find the families that take an observed argument only from sites, or steps, that come before their own."""
        observed = {key for site in self.program.sites.values() for key in site.fed_by}
        outcomes: dict[str, Outcome | None] = {}
        for family in self.families.values():
            readers = [site for site in family.members.values() if site.arguments & observed]
            for name in sorted(observed & {name for site in readers for name in self.program.inputs(site)}):
                if name not in outcomes:
                    outcomes[name] = Outcome.of(self.program, name, self.program.binding.array(name).shape)
                outcome = outcomes[name]
                if outcome and all(self._reads_the_past(site, name, outcome) for site in readers):
                    self._outcomes[family.name, name] = outcome
                else:
                    self._unfollowed.append((name, family))
        # Along a plate that is a chain, a site may also look back at one that the model declares before it.
        chains = set(self._lagged.values())
        for family in (self.families[name] for name, _ in self._outcomes):
            for plate in () if family.loops or family.first.is_chain else family.plates:
                if plate in chains:
                    self._lagged.setdefault(family.name, plate)

    def _reads_the_past(self, site: Site, argument: str, outcome: Outcome) -> bool:
        """If it looks back along a plate, that plate is noted as its chain."""

        def needs(cells: np.ndarray) -> list[np.ndarray]:
            sources = self._sources(site, cells)
            return [table for node, table in sources if node.op == "argument" and node.name == argument]

        def later(tables: list[np.ndarray]) -> list[tuple[Site, np.ndarray]]:
            parts = (part for table in tables for part in outcome.split(table))
            return [(own, table) for own, table in parts if own and self._order[own.name] >= self._order[site.name]]

        size, samples = math.prod(plate.size for plate in site.plates), self.samples(site)
        if size > MOST_NEEDS or any(outcome.is_too_many(table, size // len(samples)) for table in needs(samples)):
            return False
        cells = self.cells(site)
        if not (ahead := later(needs(cells))):
            return True
        family = self.places[site.name][0]
        for column, plate in enumerate(() if family.loops or site.is_chain else site.plates):
            if all(
                plate in own.plates and (table[:, own.axis(plate)] < cells[table[:, 0], column]).all()
                for own, table in ahead
            ):
                return self._lagged.setdefault(family.name, plate.name) == plate.name
        return False

    def _inputs(self) -> dict[str, Input]:
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for family in self.families.values():
            for name, matches in self._paired_axes(family).items():
                for axis, plate in sorted(matches):
                    if plate not in found[name].values():
                        found[name].setdefault(axis, plate)
        users = [site for site in self.program.sites.values() if any(node.arguments for node in site.nodes)]
        names = dict.fromkeys(name for site in users for name in self.program.inputs(site))
        # Of an outcome that is followed everywhere, only the cells that no site observes are left.
        rests = {name for _, name in self._outcomes} - {name for name, _ in self._unfollowed}
        shown = {name: f"{name}_given" if name in rests else name for name in names}
        return {name: Input(unused(shown[name], self.families), dict(sorted(found[name].items()))) for name in names}

    def _paired_axes(self, family: SiteFamily) -> dict[str, set[tuple[int, str]]]:
        """An axis of an argument runs along a plate if each member of the plate takes its own slice."""
        agreed: dict[str, set[tuple[int, str]]] = {}
        for at, site in list(family.members.items())[-3:]:
            if not any(node.arguments for node in site.nodes):
                continue
            cells = self.samples(site)
            own = np.column_stack([np.tile(at, (len(cells), 1)), cells])
            for node, table in self._followed(site, cells):
                if node.op == "argument":
                    matches = {
                        (axis, plate)
                        for axis, size in enumerate(node.shape)
                        for column, plate in enumerate(family.axes)
                        if size == self.ranges[plate][-1] + 1
                        and (table[:, 1 + axis] % size == own[table[:, 0], column]).all()
                    }
                    agreed[node.name] = agreed.get(node.name, matches) & matches
        return agreed

    def outcomes_as_inputs(self) -> Iterator[tuple[str, str, str]]:
        """Each observed argument that could not be followed, with a family that observes it and one that reads it.

        A parameter's prior may be scaled to the data, which it takes as a constant.
        """
        for name, reader in self._unfollowed:
            if reader.first.role != "parameter":
                owners = (family for family in self.families.values() if name in family.first.fed_by)
                yield from ((name, owner.name, reader.name) for owner in owners)

    def axes(self, name: str) -> tuple[str, ...]:
        """The plates of a family or an input."""
        if name in self.families:
            return self.families[name].axes
        return next(tuple(axes.values()) for known, axes in self.inputs.values() if known == name)


def _has_axis(node: Node, axis: int, size: int) -> bool:
    return len(node.shape) >= -axis and node.shape[axis] == size
