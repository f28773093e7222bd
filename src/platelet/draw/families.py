"""Gather the sites that a loop repeats (`z_0`, `z_1`, ...) into one family, `z`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from platelet.tracing import Site

Index = tuple[int, ...]
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class SiteFamily:
    """One node of the folded picture. A site outside any loop is a family of one."""

    name: str
    loops: tuple[str, ...]
    plates: tuple[str, ...]  # the vectorised ones, in the order of the value's axes
    members: dict[Index, Site]  # by their place in the loops

    @property
    def first(self) -> Site:
        return next(iter(self.members.values()))

    @property
    def axes(self) -> tuple[str, ...]:
        return self.loops + self.plates


def gather(sites: Sequence[Site]) -> tuple[list[SiteFamily], set[str]]:
    """The families in the model's order, and the names of the loops that are chains."""
    chains = _chain_names(sites)
    alike = defaultdict(list)
    for site in sites:
        loops = tuple(chains.get(loop.name) or loop.name for loop in site.loops)
        alike[tuple(map(_template, loops)), _template(site.name), site.kind, len(site.plates)].append(site)

    found: dict[tuple[str, tuple[str, ...]], dict[Index, Site]] = {}
    unnumbered: set[Site] = set()
    for group in (group for (loops, *_), group in alike.items() if loops):
        if (places := _numbered_by_turn(group)) is None:
            unnumbered.update(group)
            continue
        loops = _shared_names([chains.get(loop.name) or loop.name for loop in site.loops] for site in group)
        for site in group:
            numbers = _NUMBER.findall(site.name)
            members = found.setdefault((_without(site.name, places), loops), {})
            members.setdefault(tuple(int(numbers[place]) for place in places), site)
    for name, group in _by_position([site for site in sites if site in unnumbered]):
        loops = tuple(chains.get(loop.name) or loop.name for loop in group[0].loops)
        found.setdefault((name, loops), {tuple(loop.turn for loop in site.loops): site for site in group})

    _adopt_first_steps(found, [site for site in sites if not site.loops], chains.values())
    owners = {site.name: key for key, members in found.items() for site in members.values()}
    taken = {site.name for site in sites if site.name not in owners}
    families = []
    for site in sites:
        if site.name not in owners:
            families.append(SiteFamily(site.name, (), tuple(plate.name for plate in site.plates), {(): site}))
        elif members := found.pop(owners[site.name], {}):
            name, loops = owners[site.name]
            plates = _shared_names([plate.name for plate in member.plates] for member in members.values())
            families.append(SiteFamily(unused(name or "x", taken), loops, plates, dict(sorted(members.items()))))
            taken.add(families[-1].name)
    return families, set(chains.values())


def unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "′"
    return name


def _template(name: str) -> str:
    return _NUMBER.sub("0", name)


def _chain_names(sites: Sequence[Site]) -> dict[str, str]:
    """`pyro.markov` has no names. Chains whose first sites are named alike are one chain, run again."""
    starts: dict[str, tuple[str, int]] = {}
    for site in sites:
        for depth, loop in enumerate(site.loops):
            if loop.is_chain:
                starts.setdefault(loop.name, (_template(site.name), depth))
    numbers = {start: number for number, start in enumerate(dict.fromkeys(starts.values()), start=1)}
    taken = {plate.name for site in sites for plate in site.plates}
    taken |= {loop.name for site in sites for loop in site.loops}
    return {
        name: unused("steps" if len(numbers) == 1 else f"steps {numbers[start]}", taken)
        for name, start in starts.items()
    }


def _numbered_by_turn(group: list[Site]) -> list[int] | None:
    """For each loop, which of the numbers in the sites' names tells its turns apart. One that counts them is best."""
    numbers = [[int(digits) for digits in _NUMBER.findall(site.name)] for site in group]
    turns = [tuple(loop.turn for loop in site.loops) for site in group]
    places: list[int] = []
    for depth in reversed(range(len(turns[0]))):
        free = (place for place in reversed(range(len(numbers[0]))) if place not in places)
        pairs = {
            place: {(at[: depth + 1], row[place]) for at, row in zip(turns, numbers, strict=True)} for place in free
        }
        count = len({at[: depth + 1] for at in turns})
        counting = [place for place, own in pairs.items() if len({number - at[-1] for at, number in own}) == 1]
        naming = [place for place, own in pairs.items() if len(own) == count == len({(at[:-1], n) for at, n in own})]
        if not (found := counting or naming):
            return None
        places.insert(0, found[0])
    return places


def _without(name: str, places: Collection[int]) -> str:
    """The name less some of its numbers, and the punctuation that led up to them."""
    for place, match in reversed(list(enumerate(re.finditer(r"[\W_]*\d+[\])}]?", name)))):
        if place in places:
            name = name[: match.start()] + name[match.end() :]
    return name.lstrip("_ .-/")


def _stem(names: Sequence[str]) -> str:
    """What names share before they part, up to a separator: `y_ann` and `y_abe` give `y`."""
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    shared = "".join(letters[0] for letters in columns)
    return re.sub(r"[\W_]+[^\W_]*$", "", shared) if re.search(r"[\W_]", shared) else shared.rstrip("0123456789")


def _shared_names(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """One name for the plates `words_0`, `words_1`, ... that the turns of a loop open."""
    columns = zip(*lists, strict=True)
    return tuple(names[0] if len(set(names)) == 1 else _stem(names) or names[0] for names in columns)


def _by_position(sites: list[Site]) -> Iterable[tuple[str, list[Site]]]:
    """Sites named by label and not by number are matched by their place within a turn."""
    seen: Counter[object] = Counter()
    groups = defaultdict(list)
    for site in sites:
        seen[site.loops] += 1
        loops = tuple(loop.name for loop in site.loops)
        groups[loops, seen[site.loops], site.kind, len(site.plates)].append(site)
    stems = ((_stem([site.name for site in group]), group) for group in groups.values() if len(group) > 1)
    return [(stem, group) for stem, group in stems if stem and all(s.name[len(stem) :][:1] in "_.-[ " for s in group)]


def _adopt_first_steps(
    found: dict[tuple[str, tuple[str, ...]], dict[Index, Site]], outside: list[Site], chains: Collection[str]
) -> None:
    """`z_0`, sampled before the loop that makes `z_1` onwards, is that chain's first step."""
    for (name, loops), members in found.items():
        if len(loops) == 1 and loops[0] in chains:
            (start,), *later = members
            stride = later[0][0] - start if later else 1
            for site in reversed(outside):
                numbers = _NUMBER.findall(site.name)
                is_named_alike = numbers and _without(site.name, [len(numbers) - 1]) == name
                if is_named_alike and int(numbers[-1]) == start - stride and site.plates == members[start,].plates:
                    start -= stride
                    members[start,] = site
