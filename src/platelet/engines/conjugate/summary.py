"""A system's statistics, with what it takes to find the system again in a program that has other rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypedDict

from platelet.density.factor import Factor
from platelet.density.joint import Joint
from platelet.engines.conjugate.recognition import FAMILIES, can_complete, check_child
from platelet.engines.conjugate.statistics import Arrays, Statistics
from platelet.engines.conjugate.system import Component, System
from platelet.errors import NotApplicableError


class PlainSystem(TypedDict):
    family: str
    latents: list[str]
    priors: list[str]
    arrays: Arrays


@dataclass(frozen=True, eq=False)
class SystemSummary:
    """Its statistics leave the priors out, so that they serve all three estimates and can be discounted."""

    family: type[System]
    latents: tuple[str, ...]
    priors: tuple[str, ...]  # the latents whose priors count
    statistics: Statistics

    @staticmethod
    def empty(system: System, dropped: Collection[str]) -> "SystemSummary":
        """Of no rows. `dropped` are the sites whose priors do not count."""
        latents = tuple(site.name for site in system.latents)
        priors = tuple(site.name for site in system.latents if site.kind == "sample" and site.name not in dropped)
        return SystemSummary(type(system), latents, priors, system.empty_statistics())

    def scaled(self, factor: float) -> "SystemSummary":
        return replace(self, statistics=self.statistics.scaled(factor))

    def __add__(self, other: "SystemSummary") -> "SystemSummary":
        return replace(self, statistics=self.statistics + other.statistics)

    def serialised(self) -> PlainSystem:
        arrays = self.statistics.serialised()
        return PlainSystem(family=self.family.family, latents=[*self.latents], priors=[*self.priors], arrays=arrays)

    @staticmethod
    def restored(plain: PlainSystem) -> "SystemSummary":
        family = next((family for family in FAMILIES if family.family == plain["family"]), None)
        if family is None:
            raise NotApplicableError(f"There is no conjugate family {plain['family']!r}. Upgrade Platelet.")
        statistics = family.statistics_type.restored(plain["arrays"])
        return SystemSummary(family, tuple(plain["latents"]), tuple(plain["priors"]), statistics)

    def system(self, joint: Joint, sites: Collection[str], is_expected: bool = False) -> System:
        """The system whose factors are among these sites. If its statistics are expected ones, cells may be hidden."""
        latents = [joint.program.sites[name] for name in self.latents]
        factors = [
            self._checked(joint, factor, is_expected)
            for name, factor in joint.factors_around(self.latents).items()
            if name in sites and name not in joint.omit
        ]
        return self.family.recognise(
            Component(joint.program, latents, factors, frozenset(self.priors)), self.statistics
        )

    def _checked(self, joint: Joint, factor: Factor, is_expected: bool) -> Factor:
        name = factor.site.name
        if factor.scope and not is_expected:
            raise NotApplicableError(f"{factor.scope[0]!r} is not always observed, which leaves no closed form")
        for other in sorted({name, *factor.site.sources}.difference(self.latents)):
            if other in joint.valued_names:
                raise NotApplicableError(f"{name!r} ties {other!r} to {min(self.latents)!r}, which were learned apart")
        check_child(factor, is_prior=name in self.latents, whole_vectors=not (is_expected and can_complete(factor)))
        return factor

    def total(self, system: System) -> Statistics:
        """The statistics of the system's own factors, and of these rows."""
        return system.statistics({}) + self.statistics

    def plus(self, system: System, statistics: Statistics | None = None) -> "SystemSummary":
        """With the system's rows too, or with these statistics of them."""
        total = self.total(system) if statistics is None else statistics + self.statistics
        return replace(self, statistics=system.compressed(total))
