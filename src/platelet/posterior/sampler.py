"""Joint draws of any sites from what an engine found."""

import zlib
from collections.abc import Collection
from functools import cached_property

import torch
from torch import Tensor

from platelet.density.forward import draw_missing
from platelet.density.joint import Joint, Samples
from platelet.engines.result import Belief, Draws, PointEstimate
from platelet.tracing import Program, isolated


class Sampler:
    """Each site is drawn once, when it is first needed, so the draws agree with one another in whatever order."""

    def __init__(self, program: Program, belief: Belief, count: int, seed: int) -> None:
        """A belief that is made of draws gives those, thinned or repeated to `count`."""
        self.program, self.belief, self.count, self.seed = program, belief, count, seed
        with isolated(seed):
            self._samples = self._from_belief()

    def _from_belief(self) -> Samples:
        belief, count = self.belief, self.count
        if belief.locals is not None:
            point = {name: value[:1].expand(count, *value.shape[1:]) for name, value in belief.samples.items()}
            return point | belief.locals.sample(count)
        if isinstance(belief, PointEstimate):
            return {name: value[:1] for name, value in belief.samples.items()}
        if isinstance(belief, Draws):
            picks = torch.arange(count) * len(belief.weights) // count
            return {name: value if count == len(value) else value[picks] for name, value in belief.samples.items()}
        picks = torch.multinomial(belief.weights, count, replacement=True)
        samples = {name: value[picks] for name, value in belief.samples.items()}
        for case in picks.unique().tolist():
            for form in belief.forms[case]:
                for name, draws in form.sample(int((picks == case).sum())).items():
                    samples[name][picks == case] = draws
        return samples

    def samples(self, names: Collection[str]) -> Samples:
        """Draws of these sites. A leading axis of one means that every draw is the same."""
        program = self.program
        for site in program.ancestry(names, stop=self._samples.keys()):
            if site.name in self._samples or not (site.is_latent or site.kind == "deterministic"):
                continue
            if site.is_discrete and site.name in self._joint.variables:
                with isolated(self.seed + 1):
                    self._samples |= self._joint.draw(self._samples, self.count)
            else:
                with isolated(self.seed + zlib.crc32(site.name.encode())):
                    self._samples = draw_missing(program, [site], self._samples, self.count)
        return {name: self._samples[name] for name in names if name in self._samples}

    def draws(self, name: str) -> Tensor:
        site = self.program.sites[name]
        found = self.samples([name])
        return (found[name] if found else self.program.at({}).value(site)).expand(self.count, *site.shape)

    @cached_property
    def _joint(self) -> Joint:
        with isolated():
            return Joint(self.program, given=self.belief.samples)
