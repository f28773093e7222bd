"""Find the sites that may be the turns of a loop. Names only suggest it; the graph must prove it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from platelet.tracing.site import Site

Pattern = tuple[str, str]  # what comes before and after the turn's number in a name


@dataclass(frozen=True)
class Candidate:
    """For each pattern, the names of its sites in order. All of them end in the loop's last turn."""

    loop: str | None  # the sequential plate or `pyro.markov` chain; None for a plain loop
    families: dict[Pattern, list[str]]

    @property
    def count(self) -> int:
        return min(map(len, self.families.values()))

    @property
    def names(self) -> list[str]:
        return [name for names in self.families.values() for name in names]


def numberings(name: str) -> dict[Pattern, int]:
    """Each way to read a name as that of a turn."""
    return {(name[: found.start()], name[found.end() :]): int(found[0]) for found in re.finditer("[0-9]+", name)}


def candidates(sites: Iterable[Site]) -> list[Candidate]:
    """In the model's order. Families of a plain loop belong together if their sites alternate."""
    plain = [site for site in sites if site.kind != "param" and not site.plates and len(site.loops) < 2]
    places = {site.name: place for place, site in enumerate(plain)}
    found: list[Candidate] = []
    end = -1
    for (loop, pattern), names in _families(plain).items():
        if not (found and found[-1].loop == loop and places[names[0]] < end):
            found.append(Candidate(loop, {}))
        found[-1].families[pattern] = names
        end = max(end, places[names[-1]])
    return found


def _families(sites: list[Site]) -> dict[tuple[str | None, Pattern], list[str]]:
    """Sites whose names differ only in one number, which goes up by one."""
    readings = [numberings(site.name) for site in sites]
    sharing = Counter(pattern for reading in readings for pattern in reading)
    numbered: dict[tuple[str | None, Pattern], dict[str, int]] = defaultdict(dict)
    for site, reading in zip(sites, readings, strict=True):
        if reading:
            pattern = max(reading, key=sharing.__getitem__)
            numbered[site.loops[0].name if site.loops else None, pattern][site.name] = reading[pattern]
    return {
        key: list(numbers)
        for key, numbers in numbered.items()
        if len(numbers) > 1 and len({number - place for place, number in enumerate(numbers.values())}) == 1
    }
