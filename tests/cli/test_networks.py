import math
from pathlib import Path

import pandas as pd
import pytest

from platelet import Network, read_network
from platelet.networks import Gaussian, Logistic


@pytest.fixture
def clinic(shell):
    tables = {"smoker": [0.7, 0.3], "bmi": Gaussian([28, 24], sd=3), "ill": Logistic(-6, {"bmi": 0.2})}
    states = {"smoker": ["no", "yes"], "ill": ["no", "yes"]}
    Network(states, {"bmi": ["smoker"], "ill": ["bmi"]}, tables).save("clinic.json")


def test_a_mixed_network_is_queried(shell, clinic):
    answer = shell.json("query clinic.json ill --given bmi=35")
    assert answer["exact"]
    assert answer["probabilities"][1]["probability"] == pytest.approx(1 / (1 + math.exp(-1)))
    assert "density" in shell.text("query clinic.json smoker --given bmi=35")
    assert shell.json("query clinic.json bmi")["marginals"]["bmi"]["mean"] == pytest.approx(26.8)
    everything = shell.json("query clinic.json --do smoker=yes -o answer.csv --diagram clinic.svg")
    assert not everything["exact"]
    assert everything["error"] < 1e-3
    assert pd.read_csv("answer.csv", index_col="node").loc["bmi", ["mean", "sd"]].tolist() == pytest.approx([24, 3])
    assert "numbers are needed" in shell.error("query clinic.json ill --given bmi=high")


def test_rows_are_sampled_under_an_intervention(shell, clinic):
    shell.text("sample clinic.json -n 4000 --do bmi=30 -o rows.csv")
    rows = pd.read_csv("rows.csv")
    assert set(rows["bmi"]) == {30}
    assert (rows["ill"] == "yes").mean() == pytest.approx(0.5, abs=4 * 0.5 / math.sqrt(4000))
    assert len(shell.json("sample clinic.json")["rows"]) == 10


def test_edits_are_made_in_order(shell, clinic):
    Path("bmi.csv").write_text("smoker,(intercept),(sd)\nyes,20,1\nno,30,2\n")
    Path("smoker.csv").write_text("yes,no\n0.4,0.6\n")
    shell.text(
        "edit clinic.json --add-node cough=yes,no --add-edge 'ill->cough, smoker->cough' --rename ill=flu "
        "--noisy-or 'cough: flu=0.8, smoker=0.5, 0.1' --row 'cough | flu=no, smoker=no: no=1, yes=0' "
        "--table bmi=bmi.csv --table smoker=smoker.csv --show cough --show bmi --show flu --show smoker -o new.json"
    )
    network = read_network("new.json")
    assert network.table("cough")["yes"].tolist() == pytest.approx([0, 0.55, 0.82, 0.91])
    assert network.query("bmi").mean == pytest.approx(26)
    assert "In --add-edge 'ill->smoker': The arcs form a cycle" in shell.error(
        "edit clinic.json --add-edge 'ill->smoker'"
    )
    assert "only tables" in shell.error("edit clinic.json -o clinic.bif")
    assert "not saved" in shell.text("edit clinic.json --remove-node ill")


def test_from_numbers_to_a_network_that_takes_them(shell):
    rows = pd.DataFrame({"dose": [1.5, 2.5, 3.5, 4.5] * 10, "cured": ["no", "no", "yes", "yes"] * 10})
    rows.to_csv("trial.csv", index=False)
    assert shell.json("discretize trial.csv --target cured -o binned.csv")["cuts"] == {"dose": [3]}
    assert shell.json("discretize trial.csv --cuts dose=2,4")["cuts"] == {"dose": [2, 4]}
    shell.text("learn binned.csv --require 'dose->cured' -o trial.xdsl")
    shell.text("edit trial.xdsl --row 'cured | dose=(3, inf): no=0.25, yes=0.75' -o trial.bif")
    assert shell.json("query trial.bif cured --given dose=17.2")["probabilities"][1]["probability"] == 0.75
    assert "--bins" in shell.error("discretize trial.csv --bins 1")


@pytest.fixture
def lawn(shell):
    states = {"sky": ["None", "NA"], "rain": ["no", "yes"], "grass": ["dry", "wet"], "heat": ["(-inf, 9]", "(9, inf)"]}
    tables = {node: [0.5, 0.5] for node in states} | {"rain": [[0.5, 0.5]] * 2}
    Network(states, {"rain": ["sky"]}, tables).save("lawn.json")


def test_the_rows_of_a_table_file_are_never_read_by_position(shell, lawn):
    Path("nameless.csv").write_text(",p\nwet,0.9\ndry,0.1\n")
    assert "which states its rows are for" in shell.error("edit lawn.json --table grass=nameless.csv")
    Path("named.csv").write_text("sky,yes,no\nNA,0.9,0.1\nNone,0.2,0.8\n")
    Path("long.csv").write_text("grass,p\nwet,0.9\ndry,0.1\n")
    shell.text("edit lawn.json --table rain=named.csv --table grass=long.csv -o new.json")
    assert read_network("new.json").table("rain")["yes"].to_dict() == {"None": 0.2, "NA": 0.9}
    assert read_network("new.json").query("grass")["wet"] == pytest.approx(0.9)


def test_a_gate_adds_its_edges_and_takes_named_states(shell, lawn):
    shell.text("edit lawn.json --noisy-or 'grass=wet: rain=0.8, sky=NA=0.5, 0.1' -o new.json")
    assert read_network("new.json").table("grass")["wet"].tolist() == pytest.approx([0.1, 0.55, 0.82, 0.91])
    assert "grass=wet" in shell.error("edit lawn.json --noisy-or 'grass: rain=0.8'")
    assert "two chances" in shell.error("edit lawn.json --noisy-or 'grass=wet: rain=0.8, rain=0.2'")


def test_a_comma_in_a_number_does_not_make_two(shell, lawn):
    assert "one number" in shell.error("query lawn.json heat --given heat=1,000")
    assert "with a point" in shell.error("edit lawn.json --noisy-or 'grass=wet: rain=0,1'")
    assert shell.json("query lawn.json rain --given 'heat=(-inf, 9],(9, inf)'")["log_evidence"] == pytest.approx(0)


def test_discretize_copies_the_columns_that_it_does_not_bin(shell):
    cycles = {
        "zip": ["01000", "02000", ""],
        "code": ["9007199254740993", "", "1"],
        "count": ["1", "", "2"],
        "grade": ["1.0", "2.0", "+3"],
        "flag": ["TRUE", "FALSE", "True"],
        "word": ["Yes", "yes ", "NA"],
        "day": ["2020-01-31", "2020-02-01T10:00", "2021-01-01"],
    }
    rows = pd.DataFrame({name: cells * 10 for name, cells in cycles.items()})
    rows = rows.assign(id=[f"{number:03}" for number in range(30)], x=[number / 7 for number in range(30)])
    rows.to_csv("in.csv", index=False)
    assert list(shell.json("discretize in.csv -o out.csv")["cuts"]) == ["x"]
    copy = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert copy.drop(columns="x").to_dict("list") == rows.drop(columns="x").to_dict("list")
    long = pd.array([2**53 + 1, None, 1] * 10, "Int64")
    rows[["zip", "x"]].assign(code=long).to_parquet("in.parquet")
    shell.text("discretize in.parquet -o out.parquet")
    copy = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert (copy["code"][0], copy["zip"][0]) == (2**53 + 1, "01000")


def test_a_network_file_says_which_columns_are_continuous(shell):
    Network({}, {}, {"dose": Gaussian(0, sd=1)}).save("dose.json")
    Path("doses.csv").write_text("dose\n" + "1\n2\n6\n" * 10)
    summary = shell.json("fit bayes_net doses.csv --graph dose.json --estimate ml")["summary"]
    assert summary["mu_dose"]["mean"] == pytest.approx(3)


def test_a_narrow_distribution_far_from_zero_gets_its_digits(shell):
    network = Network({}, {}, {"t": Gaussian(1.7e9 + 0.25, sd=0.01)})
    network.save("t.json")
    for text in (shell.text("query t.json t"), repr(network.query("t"))):
        assert {"1700000000.25", "1700000000.234", "1700000000.266"} <= set(text.split())


def test_a_query_with_its_parts_misplaced_says_where_they_go(shell, clinic):
    assert "write --given smoker=yes" in shell.error("query clinic.json ill smoker=yes")
    assert "platelet learn" in shell.error("query rows.csv ill")
