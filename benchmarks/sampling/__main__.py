"""Print the tables: `python -m benchmarks.sampling [TABLE ...]`.

The tables are schools, posteriordb, stanli, logistic, unseen, applied and hard.

Every time is of one fit in a fresh process, in float64, with four chains on the same cores. A ratio is the peer's
time over ours. The peers get a short warm-up, no progress bar, and a dense or low-rank metric where the posterior is
correlated. "Apart" is the largest difference between a peer's mean and ours, in posterior sds.
"""

import sys
from statistics import geometric_mean

import numpy as np

from benchmarks.sampling.data import APPLIED, FOLDERS, GAUSSIAN, HARD, POSTERIORDB, UNSEEN, load
from benchmarks.sampling.runs import ENOUGH, PEERS, Run, run, until_enough

CORRELATED = {"autoregression", "diamonds", "earnings", "hmm", "kid_iq", "regression", "wells", "ordinal"}
CORRELATED |= {"mortality", "heritability", "progression"}
# Draws a chain that usually reach an ESS of 1,000, where 400 do not. The same for every library.
DRAWS = {"schools": 700, "garch": 800, "hmm": 600, "radon": 1500, "volatility": 1500, "item_response": 600}
HARD_PEERS, HARD_WARMUP = ("numpyro", "nutpie", "stanli"), 200
HARD_DRAWS = dict.fromkeys((*HARD, *GAUSSIAN), 300) | {"level_and_season": 1000, "local_level": 500}
SVI_STEPS = (150, 300, 600, 1200, 2400)
SAME_ELBO = 1.0


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def seconds(*runs: Run) -> list[str]:
    shortfalls = ["" if each.ess >= ENOUGH else f", ESS only {each.ess:.0f}" for each in runs]
    return [f"{each.call:.2f} s ({each.process:.1f} s){short}" for each, short in zip(runs, shortfalls, strict=True)]


def schools() -> None:
    heading("Eight schools, 4 chains of 1,000 draws (best of three)", "", "Platelet", "NumPyro", "ratio", "target")
    ours = [run("platelet", "schools", draws=1000, seed=seed) for seed in range(3)]
    theirs = [
        run("numpyro", "schools", draws=1000, seed=seed, chains=chains)
        for seed, chains in enumerate(("parallel", "parallel", "vectorized"))
    ]
    for label, field, target in (("the fit call", "call", 5), ("the whole process", "process", 2)):
        our, their = (min(getattr(each, field) for each in runs) for runs in (ours, theirs))
        row(label, f"{our:.2f} s", f"{their:.2f} s", f"{their / our:.1f}x", f"{target}x")


def posteriordb() -> None:
    if not POSTERIORDB.exists():
        print(f"\nposteriordb is skipped: there is no folder {POSTERIORDB}.")
        return
    heading(
        "posteriordb: time to a bulk ESS of 1,000 for the fit call (and the whole process); ESS a second of sampling",
        "model", "Platelet", "NumPyro", "PyMC, nutpie", "call ratio", "process ratio",
        "ESS/s", "nutpie's ESS/s", "ratio", "apart",
    )  # fmt: skip
    ratios = []
    for model in FOLDERS:
        draws, dense = DRAWS.get(model, 400), model in CORRELATED
        ours = until_enough("platelet", model, draws, alone=True)
        numpyro = until_enough("numpyro", model, draws, dense=dense)
        nutpie = until_enough("nutpie", model, draws, dense=dense, alone=True)
        call = min(numpyro.call, nutpie.call) / ours.call
        process = min(numpyro.process, nutpie.process) / ours.process
        rate, their_rate = ours.ess_per_second, nutpie.ess_per_second
        ratios.append((call, process, rate / their_rate))
        row(
            model, *seconds(ours, numpyro, nutpie), f"{call:.1f}x", f"{process:.1f}x", f"{rate:,.0f}",
            f"{their_rate:,.0f}", f"{rate / their_rate:.1f}x", f"{max(map(ours.distance, (numpyro, nutpie))):.2f}",
        )  # fmt: skip
    for label, summary in (("geometric mean", geometric_mean), ("least", min)):
        call, process, rate = (f"{summary(column):.1f}x" for column in zip(*ratios, strict=True))
        row(f"**{label}**", "", "", "", call, process, "", "", rate, "")
    row("target", "", "", "", "5x; least 1x", "2x", "", "", "2x", "")


def stanli() -> None:
    if not POSTERIORDB.exists():
        print(f"\nstanli is skipped: there is no folder {POSTERIORDB}.")
        return
    heading("posteriordb against stanli: time to a bulk ESS of 1,000", "model", "Platelet", "stanli", "ratio", "apart")
    ratios = []
    for model in FOLDERS:
        ours = until_enough("platelet", model, DRAWS.get(model, 400))
        theirs = until_enough("stanli", model, DRAWS.get(model, 400), dense=model in CORRELATED)
        ratios.append(theirs.call / ours.call)
        row(model, *seconds(ours, theirs), f"{ratios[-1]:.2f}x", f"{ours.distance(theirs):.2f}")
    row("**geometric mean**", "", "", f"{geometric_mean(ratios):.2f}x", "")
    row("target", "", "", "4x; least 0.33x", "")


def hard(*models: str) -> None:
    """Platelet runs with its defaults. The peers would take up to hours, so their rate is that of a short run."""
    heading(
        "Hard geometry and large Gaussian models: least bulk ESS a second of the whole call (ESS, seconds)",
        "model", "Platelet", "converged", *HARD_PEERS, "ratio to the best", "target",
    )  # fmt: skip
    for model in models or (*HARD, *GAUSSIAN):
        ours = run("platelet", model, draws=None)
        libraries = ("stanli",) if model == "local_level" else HARD_PEERS
        theirs = {name: run(name, model, draws=HARD_DRAWS[model], warmup=HARD_WARMUP) for name in libraries}
        rates = [
            f"{each.ess / each.call:,.2f} ({each.ess:,.0f}, {each.call:.1f} s)" if each else ""
            for each in (ours, *map(theirs.get, HARD_PEERS))
        ]
        ratio = ours.ess / ours.call / max(each.ess / each.call for each in theirs.values())
        target = "10x" if model in ("evaluations", "disease_map") else "3x"
        row(model, rates[0], bool(ours.saved["converged"]), *rates[1:], f"{ratio:,.1f}x", target)


def _logistic_elbo(fitted: Run, diagonal: bool) -> float:
    """Of the Gaussian that the draws came from, with the same noise for every guide."""
    data, draws = load("logistic"), fitted.draws.reshape(-1, fitted.draws.shape[-1])
    factor = np.diag(draws.std(axis=0)) if diagonal else np.linalg.cholesky(np.cov(draws.T))
    noise = np.linalg.qr(np.random.default_rng(0).normal(size=(50, len(factor)))).Q * np.sqrt(50)
    betas = draws.mean(axis=0) + np.concatenate([noise, -noise]) @ factor.T
    likelihoods = -np.logaddexp(0, (1 - 2 * data["y"]) * (betas @ data["x"].T)).sum(axis=1)
    return float(
        (likelihoods - np.square(betas).sum(axis=1) / 2).mean() + np.log(np.diag(factor)).sum() + len(factor) / 2
    )


def logistic() -> None:
    heading(
        "Logistic regression, 100,000 x 20: the fit call (and the whole process)",
        "",
        "Platelet",
        "peer",
        "ratio",
        "target",
    )
    ours = until_enough("platelet", "logistic", 250)
    for library in ("numpyro", "nutpie"):
        theirs = until_enough(library, "logistic", 250, warmup=150)
        row(
            f"NUTS to an ESS of 1,000, against {library}",
            *seconds(ours, theirs),
            f"{theirs.call / ours.call:.1f}x",
            "2x",
        )
    ours = run("platelet", "logistic", draws=1000, method="svi")
    elbo = _logistic_elbo(ours, diagonal=False)
    for steps in SVI_STEPS:
        theirs = run("numpyro_svi", "logistic", draws=1000, steps=steps)
        if (gap := elbo - _logistic_elbo(theirs, diagonal=True)) < SAME_ELBO:
            break
    label = f"SVI to an ELBO of {elbo:,.1f}, against numpyro ({steps} steps, {gap:.1f} short)"
    row(label, *seconds(ours, theirs), f"{theirs.call / ours.call:.1f}x", "2x")


def unseen() -> None:
    heading(
        "Models of other kinds: time to a bulk ESS of 1,000 for the fit call (and the whole process)",
        "model", "Platelet", "NumPyro", "call ratio", "process ratio", "gradients an effective draw", "apart",
    )  # fmt: skip
    for model in UNSEEN:
        draws = DRAWS.get(model, 400)
        ours = until_enough("platelet", model, draws)
        theirs = until_enough("numpyro", model, draws, dense=model in CORRELATED)
        work = f"{ours.saved['gradients'] / ours.ess:.0f}" if "gradients" in ours.saved else "none: no NUTS"
        row(
            model, *seconds(ours, theirs), f"{theirs.call / ours.call:.1f}x", f"{theirs.process / ours.process:.1f}x",
            work, f"{ours.distance(theirs):.2f}",
        )  # fmt: skip


def applied(*models: str) -> None:
    heading(
        "Models from applied fields: time to a bulk ESS of 1,000 for the fit call (and the whole process)",
        "model", "Platelet", "converged", "NumPyro", "call ratio",
    )  # fmt: skip
    for model in models or APPLIED:
        ours = until_enough("platelet", model, 400)
        theirs = until_enough("numpyro", model, 400, dense=model in CORRELATED)
        first, second = seconds(ours, theirs)
        row(model, first, bool(ours.saved["converged"]), second, f"{theirs.call / ours.call:.1f}x")


def main(names: list[str]) -> None:
    tables = {table.__name__: table for table in (schools, posteriordb, stanli, logistic, unseen, applied, hard)}
    if unknown := set(names) - tables.keys():
        sys.exit(f"There is no table {min(unknown)!r}. Choose among: {', '.join(tables)}.")
    if not PEERS.exists():
        sys.exit("The peers are not installed. benchmarks/peers.txt says how.")
    for name in names or tables:
        tables[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
