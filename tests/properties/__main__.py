"""Check Platelet on generated models, or print the model and data of one seed."""

import argparse

from tests.properties.cases import draw_case
from tests.properties.tally import run, tally


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.properties", description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds to take")
    parser.add_argument("--show", action="store_true", help="print each seed as a program, and check nothing")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    if options.show:
        for seed in seeds:
            case = draw_case(seed)
            respelled = case.respelled().spelling.source.replace("def model(", "def respelled(")
            print(f"{case.script()}\n\n{respelled}")
        return 0
    outcomes = []
    for outcome in run(seeds):
        outcomes.append(outcome)
        if outcome.verdict != "right":
            print(outcome, flush=True)
    print(tally(outcomes))
    return int(any(outcome.verdict in ("wrong", "traceback") for outcome in outcomes))


if __name__ == "__main__":
    raise SystemExit(main())
