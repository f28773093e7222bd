"""Run a model as often as it takes to be sure of its structure."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from platelet.errors import DataError, LimitError, ModelError, PlateletError, listing
from platelet.ir.graph import Node, ancestors, cast
from platelet.tracing import checks
from platelet.tracing.binding import Binding
from platelet.tracing.program import Opacity, Program
from platelet.tracing.pyro_hooks import no_handlers
from platelet.tracing.recording.backstop import DisagreementError, first_difference, sample_of_rows
from platelet.tracing.recording.branches import merge_branches
from platelet.tracing.recording.chains import in_their_plates, with_shared_steps_joined
from platelet.tracing.recording.describing import is_passed
from platelet.tracing.recording.examples import unlike_before
from platelet.tracing.recording.interner import Interner
from platelet.tracing.recording.recorder import KEEP_GRADIENT, NeedsValuesError
from platelet.tracing.recording.tracer import Memory, Tracer
from platelet.tracing.site import Site
from platelet.tracing.state import Rerun

Runs = dict[tuple[int, ...], Tracer]  # by the codes of the sites that the model branches on

MOST_BRANCHES = 1024
_MOST_OBSERVED_BRANCHES = 64
_RANDOM = (
    "The model gives different distributions each time that it is run. Draw every random number with pyro.sample, "
    "keep no state between runs, and switch any dropout off with .eval()."
)


class Reading:
    """Axes of size `long` are traced for their shapes alone, or else NeedsValuesError is raised.

    If it `may_be_wide`, it raises WideRowsError before it looks up much for each row.
    """

    def __init__(self, binding: Binding, long: int | None, may_be_wide: bool = False) -> None:
        self.binding, self.long = binding, long
        self.memory, self.interner = Memory(binding.n_rows if may_be_wide else None), Interner()
        self._is_proven = binding.is_proven
        self._second: Tracer | None = None  # the first path again, at other values
        self._untracked: dict[int, list[Tensor]] = {}  # each one once for each run that met it
        # Until it is known which arguments are observations, the gaps in all of them are papered over.
        self.filled = {name for name in (*binding.arrays, *binding.absent) if binding.gaps(name) is not None}

    def run(self, values: Mapping[str, Tensor]) -> Tracer:
        return self._note(Tracer(self.binding, self.memory, self.interner, values, self.filled, self.long).run())

    def _note(self, run: Tracer) -> Tracer:
        for key, tensor in run.recorder.untracked.items():
            self._untracked.setdefault(key, []).append(tensor)
        return run

    def _first_run(self) -> Tracer:
        """A model that looks for the gaps in an argument itself is shown them."""
        binding, failure = self.binding, None
        tracer = Tracer(binding, self.memory, self.interner, {}, self.filled, self.long)
        try:
            tracer.run()
        except (ModelError, DataError) as error:
            failure = error
        if inspected := self.filled & tracer.recorder.inspected - set(binding.absent):
            self.filled = self.filled - inspected
            return self._first_run()
        if isinstance(failure, ModelError) and binding.absent:
            raise checks.absent_argument(binding, binding.absent[0], str(failure)) from failure
        if failure is not None:
            raise failure
        return self._note(tracer)

    def program(self) -> Program:
        binding = self.binding
        first = self._first_run()
        if self.memory.sizes or self.filled - {*first.intake.aliases, *binding.absent}:
            checks.check_covariates(binding, resolve_aliases(first.sites, first.intake.aliases), _escapes([first]))
            self.filled &= {*first.intake.aliases, *binding.absent}
            first = self.run({})

        runs, deciders = self._explore(first)
        if apart := _used_both_ways(runs.values()) - self.memory.apart:
            self.memory.apart |= apart
            return self.program()
        sites = (
            merge_branches(deciders, {choice: run.sites for choice, run in runs.items()}) if deciders else first.sites
        )
        aliases = {argument: site for run in runs.values() for argument, site in run.intake.aliases.items()}
        sites = in_their_plates(resolve_aliases(sites, aliases))
        sites = with_shared_steps_joined(sites) if binding.joins else sites
        samples = [name for name, site in sites.items() if site.kind == "sample"]
        unobserved = [name for name in samples if not sites[name].holds_data] + binding.absent
        binding.check_names(samples, unobserved, set().union(*(run.intake.used for run in runs.values())))
        checks.check_covariates(binding, sites, _escapes([first]))

        needed = frozenset().union(*(node.arguments for site in sites.values() for node in site.nodes))
        arguments = {name: torch.from_numpy(binding.dense(name)) for name in sorted(needed)}
        rerun = partial(_rerun, binding, self.memory, self.filled, sites)
        opacity = self._checked_opacity(runs, deciders, sites, rerun)
        escaped = {name for run in runs.values() for name in _escaped(run)} - {site.name for site in deciders}
        read = [node for run in runs.values() for _, node in run.recorder.escapes]
        of_data = [node for node in _escapes(runs.values()) if not any(sites[name].is_latent for name in node.sites)]
        return Program(
            binding, sites, arguments, aliases, escapes=tuple(of_data), opacity=opacity,
            reads_rows=any(math.prod(node.shape) > 1 for node in of_data),
            read_in_python=frozenset(name for name in escaped if not sites[name].is_latent),
            named_in_python=frozenset(n.name for n in ancestors(read) if n.op == "deterministic"),
            rerun=rerun if opacity or escaped else None,
        )  # fmt: skip

    def _explore(self, first: Tracer) -> tuple[Runs, list[Site]]:
        """Run the model for every state of the single discrete values that it branches on."""
        runs: Runs = {(): first}
        deciders: list[Site] = []
        while True:
            escaped = {name: run.sites[name] for run in runs.values() for name in _escaped(run)}
            found = [site for site in escaped.values() if site.n_states and math.prod(site.shape) == 1]
            latent = [site for site in found if site.is_latent]
            # Observed ones are explored too, while that is cheap, so that their edges are known.
            found = found if _count(found) <= _MOST_OBSERVED_BRANCHES else latent
            if {site.name for site in found} <= {site.name for site in deciders}:
                return runs, deciders
            deciders = list({site.name: site for site in deciders + found}.values())
            if _count(deciders) > MOST_BRANCHES:
                raise LimitError(
                    f"The model branches in Python on {listing((site.name for site in deciders), 5)}, which makes "
                    f"more than {MOST_BRANCHES} paths. Write `torch.where(a == 1, x, y)` or `table[a]` in place of "
                    "`if a`, `int(a)` or `a.item()`."
                )
            choices = itertools.product(*(range(site.n_states or 0) for site in deciders))
            runs = {choice: self.run(_chosen(deciders, choice)) for choice in choices}

    def _checked_opacity(
        self, runs: Runs, deciders: list[Site], sites: dict[str, Site], rerun: Rerun
    ) -> Opacity | None:
        """With the density compared against Pyro's, here or on a sample of the rows."""
        sample = None if self.binding.is_proven else self._read_sample(sites)
        self._is_proven |= sample is not None and sample.opacity is None
        opacity = self._opacity(runs, deciders, sites)
        self._check_unseen_reads(runs.values())
        if self._is_proven:
            return opacity
        doubt = sample.opacity.reason if sample and sample.opacity else self._backstop(runs, deciders, rerun, opacity)
        return opacity or (Opacity(doubt, _valued(sites), False, False) if doubt else None)

    def _read_sample(self, sites: dict[str, Site]) -> Program | None:
        if (binding := sample_of_rows(self.binding, sites)) is not None:
            try:
                return Reading(binding, None).program()
            except DisagreementError:
                raise
            except PlateletError:  # the model needs all its rows
                pass
        if self.long is not None:
            raise NeedsValuesError
        return None

    def _opacity(self, runs: Runs, deciders: list[Site], sites: dict[str, Site]) -> Opacity | None:
        """None if the record is complete, which a run at other values confirms by recording the same."""
        decided = {site.name for site in deciders}
        escapes = [
            (how, node, name)
            for run in runs.values()
            for how, node in run.recorder.escapes
            for name in sorted(node.sites - decided)
            if sites[name].is_latent
        ]
        if draws := set().union(*(run.recorder.draws for run in runs.values())):
            if not draws.isdisjoint(ancestors(node for site in sites.values() for node in site.nodes)):
                raise ModelError(_RANDOM)
        unfollowed = [reason for run in runs.values() for reason in run.unfollowed]
        if deciders:  # a copy may hold other code on each path
            copies = (site for site in sites.values() if site.spec and not site.spec.is_portable)
            unfollowed += [f"the model branches, and the distribution of {site} is its own code" for site in copies]
        if escapes:
            how, _, name = escapes[0]
            reason = f"the value of {name!r} leaves PyTorch through {how}()"
        elif unfollowed:
            reason = unfollowed[0]
        elif any(map(_uses_stale_tensor, runs.values())):
            reason = "the model writes into a view of a tensor"
        elif not self._records_the_same(runs, deciders):
            reason = "the model passes values between sites outside PyTorch's operations"
        else:
            return None
        hidden = {name for *_, name in escapes} | decided if escapes and not unfollowed else _valued(sites)
        loses_gradient = any(
            how not in KEEP_GRADIENT and node.dtype.is_floating_point and not sites[name].is_discrete
            for how, node, name in escapes
        )
        return Opacity(reason, frozenset(hidden), bool(escapes), loses_gradient)

    def _records_the_same(self, runs: Runs, deciders: list[Site]) -> bool:
        run = next(iter(runs.values()))
        if self._is_proven and not any(run.recorder.untracked for run in runs.values()):
            return True
        if _same_record(run.sites, self._at_other_values(runs, deciders).sites):
            return True
        self._check_unseen_reads(runs.values())
        if not _same_record(run.sites, self.run(run.values).sites):
            raise ModelError(_RANDOM)
        return False

    def _at_other_values(self, runs: Runs, deciders: list[Site]) -> Tracer:
        if self._second is None:
            choice, run = next(iter(runs.items()))
            self._second = self.run(unlike_before(run.sites, self.long) | _chosen(deciders, choice))
        return self._second

    def _backstop(self, runs: Runs, deciders: list[Site], rerun: Rerun, opacity: Opacity | None) -> str | None:
        """Why the model must be run for each evaluation, if only then is its density Pyro's. Raises if it never is."""
        first, *others = runs.values()
        points = [(run.sites, run) for run in (first, *others[-1:])]
        with suppress(ModelError):  # one that goes through Python may fail at values that no engine will try
            points.append((first.sites, self._at_other_values(runs, deciders)))

        def difference(rerun: Rerun | None) -> Site | None:
            return next(filter(None, (first_difference(*point, rerun) for point in points)), None)

        if not opacity and (site := difference(None)) is None:
            return None
        if (lasting := difference(rerun)) is not None:
            raise DisagreementError(lasting)
        return None if opacity else f"the recorded operations do not give Pyro's density at {site}"

    def _check_unseen_reads(self, runs: Collection[Tracer]) -> None:
        """An untracked tensor that only one run met may come from values that merely stood in for data."""
        if all(len(meetings) > 1 for meetings in self._untracked.values()):
            return
        if self.long is not None:
            raise NeedsValuesError
        sites = [site for run in runs for site in run.sites.values()]
        for name in self.binding.absent:
            if not any(name in site.fed_by or any(name in node.arguments for node in site.nodes) for site in sites):
                raise checks.absent_argument(self.binding, name)


def _rerun(
    binding: Binding, memory: Memory, filled: Collection[str], sites: dict[str, Site], values: Mapping[str, Tensor]
) -> dict[str, Site]:
    latents = {name: site.example for name, site in sites.items() if site.is_latent and site.data is None}
    with no_handlers():  # a guide may be running
        found = Tracer(binding, memory, None, latents | dict(values), filled).run().sites
    if found.keys() != sites.keys():
        raise ModelError(
            f"Site {min(found.keys() ^ sites.keys())!r} exists only for some values of the continuous latents. "
            "Sample it in every run, and choose with torch.where whether to use it."
        )
    return found


def _valued(sites: dict[str, Site]) -> frozenset[str]:
    return frozenset(name for name, site in sites.items() if site.kind in ("sample", "param"))


def _escapes(runs: Iterable[Tracer]) -> list[Node]:
    return list(dict.fromkeys(node for run in runs for _, node in run.recorder.escapes if node.sites or node.arguments))


def _used_both_ways(runs: Collection[Tracer]) -> set[str]:
    """The deterministic sites of which the model uses both the tensor that it passed, and the one that it got back."""
    sites = [site for run in runs for site in run.sites.values()]
    if all(site.kind != "deterministic" for site in sites):
        return set()
    used = ancestors([*(node for site in sites for node in site.nodes), *_escapes(runs)])
    returned = {node.name for node in used if node.op == "deterministic" and not is_passed(node)}
    return {node.name for node in used if is_passed(node)} & returned


def _count(sites: list[Site]) -> int:
    return math.prod(site.n_states or 1 for site in sites)


def _chosen(deciders: list[Site], choice: tuple[int, ...]) -> dict[str, Tensor]:
    return {site.name: site.decode(torch.tensor(code)) for site, code in zip(deciders, choice, strict=True)}


def _escaped(run: Tracer) -> list[str]:
    names = set().union(*(node.sites for _, node in run.recorder.escapes))
    return [name for name in run.sites if name in names]


def _same_record(one: dict[str, Site], other: dict[str, Site]) -> bool:
    def record(sites: dict[str, Site]) -> list[Any]:
        return [(site.name, site.shape, site.spec and site.spec.form, site.nodes) for site in sites.values()]

    return record(one) == record(other)


def resolve_aliases(sites: dict[str, Site], aliases: Mapping[str, str]) -> dict[str, Site]:
    """After an argument has been observed at a site, using the argument is using the site."""
    resolved: dict[str, Site] = {}
    for name, site in sites.items():
        known = {a for node in site.nodes for a in node.arguments if aliases.get(a) in resolved}
        if known:
            replacements = {}
            for node in ancestors(site.nodes, lambda node, known=known: bool(node.arguments & known)):  # type: ignore[misc]
                if node.op == "argument" and node.name in known:
                    source = sites[aliases[node.name]]
                    leaf = cast(Node("site", source.shape, source.dtype, source.name), node.dtype)
                    if leaf.shape != node.shape:
                        leaf = Node("reshape", node.shape, leaf.dtype, function=Tensor.reshape, args=(leaf, node.shape))
                    replacements[node] = leaf
            site = site.substituted(replacements)
        resolved[name] = site
    return resolved


def _uses_stale_tensor(run: Tracer) -> bool:
    """One that only a distribution's constructor used does no harm, since that is called again."""
    recorder = run.recorder
    if not recorder.stale:
        return recorder.writes_out
    roots = [node for site in run.sites.values() for node in site.every_node] + [node for _, node in recorder.escapes]
    return recorder.writes_out or not recorder.stale.isdisjoint(ancestors(roots))
