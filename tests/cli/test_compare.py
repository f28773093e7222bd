"""The main job, and what it writes."""

import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from platelet.api.held_out import split_rows
from platelet.data import read_data
from platelet.models import hmm, naive_bayes
from platelet.report.trial import run_trial

MAIN = "compare naive_bayes penguins.csv --target species"


def test_main_job(shell):
    text = shell.text(MAIN)
    assert "86 held-out rows" in text
    assert "Wrote the plate diagram to naive_bayes.svg." in text
    assert ["ML", "MAP", "Bayes"] in [line.split() for line in text.splitlines()]
    assert ["body_mass_g", "gaussian"] in [line.split()[:2] for line in text.splitlines()]
    assert "species" in "".join(ElementTree.parse("naive_bayes.svg").getroot().itertext())


def test_scores_equal_a_count_by_hand(shell):
    frame = pd.read_csv("penguins.csv")[["species", "island"]]
    frame.to_csv("two.csv", index=False)
    training, held_out = (frame.iloc[rows] for rows in split_rows(read_data(frame), 0.25, 3))
    scores = shell.json("compare naive_bayes two.csv --target species --seed 3")["scores"]
    counts = pd.crosstab(training.island, training.species)
    for estimate, extra in {"ml": 0, "map": 1, "bayes": 2}.items():
        joint = (counts + extra) / (counts + extra).sum() * (counts.sum() + extra)
        probs = joint.div(joint.sum(axis=1), axis=0)
        loss = np.mean([-math.log(probs.loc[row.island, row.species]) for row in held_out.itertuples()])
        assert scores[estimate]["log_loss"] == pytest.approx(loss)


def test_held_out_rows_do_not_reach_the_priors(shell):
    frame = pd.read_csv("penguins.csv")
    training, held_out = split_rows(read_data(frame), 0.25, 0)
    frame.loc[held_out, "body_mass_g"] += 1e6
    trial = run_trial(lambda rows: naive_bayes(rows, "species"), frame, "species")
    assert trial.model.features["body_mass_g"].centre == pytest.approx(frame.body_mass_g[training].mean())


@pytest.mark.parametrize("rare", ["9", "rare"])
def test_a_class_that_is_only_held_out_is_scored(shell, rare):
    frame = pd.DataFrame({"c": (["1", "2"] if rare == "9" else ["p", "q"]) * 40, "x": ["a", "b"] * 40})
    frame.loc[split_rows(read_data(frame), 0.25, 0)[1][0], "c"] = rare
    frame.to_csv("rare.csv", index=False)
    answer = shell.json("compare naive_bayes rare.csv --target c")
    assert answer["scores"]["ml"]["log_loss"] == "inf"
    assert answer["scores"]["bayes"]["log_loss"] < 1
    assert "Only one row has c" in answer["notes"][0]


def test_counts_are_split_and_not_their_rows(shell):
    Path("counts.csv").write_text("c,x,count\np,a,9000\np,b,1000\nq,a,1000\nq,b,9000\n")
    answer = shell.json("compare naive_bayes counts.csv --target c --weights count")
    assert answer["training_rows"] + answer["test_rows"] == 20_000
    assert list(answer["columns"]) == ["c", "x"]
    assert answer["scores"]["bayes"]["accuracy"] == pytest.approx(0.9, abs=4 * math.sqrt(0.09 / 5000))


def test_a_chain_is_tested_on_its_last_rows():
    frame = pd.DataFrame({"a": ["u", "u", "v", "v"] * 3 + ["v"] * 4, "b": ["p", "q"] * 8})
    trial = run_trial(lambda rows: hmm(rows, 1), frame, "a", restarts=1, draws=20, chains=1)
    assert trial.training.frame().equals(read_data(frame).frame()[:12])
    assert trial.comparison.truth.ravel().tolist() == [1] * 4


def test_a_target_with_no_predictors_trains_on_every_row(shell):
    answer = shell.json("compare coin flips.csv")
    heads = [answer["predictions"][estimate]["P(heads)"] for estimate in ("ml", "map", "bayes")]
    assert heads == pytest.approx([9 / 20, 10 / 22, 11 / 24])
    assert (answer["training_rows"], answer["test_rows"]) == (20, 0)


def test_given_and_a_test_file(shell):
    Path("mail.csv").write_text("c,x\np,a\np,a\nq,a\nq,b\n")
    Path("more.csv").write_text("x,c\na,p\n")
    given = shell.json("compare naive_bayes mail.csv --target c --given x=a")
    assert given["predictions"]["ml"]["P(p)"] == pytest.approx(2 / 3)
    scored = shell.json("compare naive_bayes mail.csv --target c --test more.csv")
    assert scored["scores"]["ml"]["log_loss"] == pytest.approx(-math.log(2 / 3))


def test_a_spreadsheet_file_gives_the_same_scores(shell):
    text = pd.read_csv("penguins.csv").rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False)
    Path("saved.csv").write_text(f"Penguins\n\n{text}", encoding="utf-16")
    assert shell.json(MAIN.replace("penguins", "saved"))["scores"] == shell.json(MAIN)["scores"]


def test_only_its_own_unedited_diagram_is_replaced(shell):
    assert shell.json("compare coin flips.csv")["diagram"] == "coin.svg"
    assert shell.json("compare coin flips.csv")["diagram"] == "coin.svg"
    edited = Path("coin.svg").read_bytes().replace(b"flip", b"toss")
    Path("coin.svg").write_bytes(edited)
    Path("coin-2.svg").write_text("mine")
    assert "coin-3.svg, since coin.svg is not" in shell.text("compare coin flips.csv")
    assert (Path("coin.svg").read_bytes(), Path("coin-2.svg").read_text()) == (edited, "mine")


def test_a_named_diagram_says_what_it_replaced(shell):
    Path("old.svg").write_text("old")
    assert "in place of the file that was there" in shell.text("compare coin flips.csv --diagram old.svg")
    shell.text("compare coin flips.csv --no-diagram")
    assert not Path("coin.svg").exists()
