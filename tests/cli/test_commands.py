import math
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from platelet import Network, models, read_network

NORMAL = """
import pyro, pyro.distributions as dist

def normal(y, spread=1.0):
    print("tracing")
    mu = pyro.sample("mu", dist.Normal(0.0, spread))
    with pyro.plate("rows", len(y)):
        pyro.sample("obs", dist.Normal(mu, 1.0), obs=y)

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture
def own(shell):
    Path("own.py").write_text(NORMAL)
    Path("y.csv").write_text("y\n1\n2\n3\n")


@pytest.fixture
def network(shell):
    states = {"cavity": ["no", "yes"], "ache": ["no", "yes"]}
    tables = {"cavity": [0.9, 0.1], "ache": [[89 / 90, 1 / 90], [0.6, 0.4]]}
    Network(states, {"ache": ["cavity"]}, tables).save("teeth.bif")


def test_an_effect_in_a_network_file_needs_no_pytorch(tmp_path):
    tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.25, 0.75]]}
    network = Network({node: ["no", "yes"] for node in tables}, {"wet": ["rain"]}, tables)
    words = ["effect", str(network.save(tmp_path / "lawn.bif")), "--treatment", "rain", "--outcome", "wet"]
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "platelet", *words], capture_output=True, text=True)
    assert "0.7500" in run.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "platelet", "--help"], capture_output=True, text=True
    )
    assert run.returncode == 0
    assert all(
        name in run.stdout for name in ("fit", "compare", "predict", "explain", "draw", "query", "learn", "report")
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "pandas", "matplotlib"}


def test_fit_takes_a_builders_arguments_in_any_place(shell):
    answer = shell.json("fit --a 1 coin --b=3 flips.csv")
    assert answer["summary"]["theta"]["mean"] == pytest.approx(10 / 24)
    assert shell.json("fit coin flips.csv")["log_evidence"] == pytest.approx(-14.723289)
    assert shell.json("fit coin flips.csv --estimate ml")["log_likelihood"] == pytest.approx(
        9 * math.log(0.45) + 11 * math.log(0.55)
    )


def test_a_new_builder_needs_no_change_here(shell, monkeypatch):
    def lopsided(head_start: int):
        return models.coin(head_start, 1)

    monkeypatch.setattr(models, "lopsided", lopsided, raising=False)
    monkeypatch.setattr(models, "__all__", [*models.__all__, "lopsided"])
    assert shell.json("fit lopsided flips.csv --head-start 9")["summary"]["theta"]["mean"] == pytest.approx(18 / 30)
    assert "needs --head-start" in shell.error("fit lopsided flips.csv")


def test_graph_hidden_types_and_weights(shell):
    Path("rows.csv").write_text("x,y,z,n\n0,0,0,7\n1,1,1,3\n")
    answer = shell.json("fit bayes_net rows.csv --graph 'H->x, H->y, H->z' --hidden H=2 --weights n --estimate ml")
    assert answer["log_likelihood"] == pytest.approx(7 * math.log(0.7) + 3 * math.log(0.3), abs=1e-4)
    columns = shell.json("explain naive_bayes penguins.csv --target sex --type year=gaussian --ignore island")[
        "columns"
    ]
    assert (columns["year"]["type"], columns["sex"]["missing"], "island" in columns) == ("gaussian", 11, False)


def test_own_model_keeps_its_prints_out_of_the_json(shell, own):
    assert shell.json("fit own.py:normal y.csv")["summary"]["mu"]["mean"] == pytest.approx(1.5)
    assert shell.json("fit own.py:normal y.csv --spread 0.5")["summary"]["mu"]["mean"] == pytest.approx(6 / 7)
    plan = shell.json("explain own.py:normal y.csv")
    assert (plan["method"], plan["sites"]["mu"]["role"]) == ("exact", "parameter")


def test_predict_from_a_saved_fit(shell):
    Path("mail.csv").write_text("c,x\n=p,a\n=p,a\nq,a\nq,b\n")
    Path("new.csv").write_text("id,x\n1,a\n2,b\n3,?\n")
    shell.text("fit naive_bayes mail.csv --target c --estimate ml -o mail.platelet")
    rows = shell.json("predict mail.platelet new.csv -o out.csv")["predictions"]
    assert [row["P(q)"] for row in rows] == pytest.approx([1 / 3, 1, 0.5])
    assert [row["c"] for row in rows] == ["=p", "q", None]
    assert pd.read_csv("out.csv")["c"][0] == "'=p"
    assert "'z'" in shell.error("predict mail.platelet --given x=z")
    assert shell.json("predict mail.platelet --given x=z --unknown missing")["predictions"][0]["P(q)"] == 0.5


def test_predict_with_own_model(shell, own):
    shell.text("fit own.py:normal y.csv -o y.platelet")
    (row,) = shell.json("predict y.platelet --model own.py:normal")["predictions"]
    assert (row["mean"], row["sd"]) == pytest.approx((1.5, 1.25**0.5))


def test_draw(shell):
    assert shell.json("draw coin")["factorization"] == "P(θ) ∏ₙ P(flipₙ|θ)"
    assert Path("coin.svg").is_file()
    shell.text("draw coin flips.csv --both -o coin.tex")
    assert "tikzpicture" in Path("coin.tex").read_text()


def test_query(shell, network):
    answer = shell.json("query teeth.bif cavity --given ache=yes --diagram bars.svg")
    assert answer["probabilities"][1] == {"states": ["yes"], "probability": pytest.approx(0.8)}
    assert answer["log_evidence"] == pytest.approx(math.log(0.05))
    assert shell.json("query teeth.bif --do ache=yes")["marginals"]["cavity"]["yes"] == pytest.approx(0.1)
    assert shell.json("query teeth.bif --given ache=no,yes")["marginals"]["cavity"]["yes"] == pytest.approx(0.1)
    best = shell.json("query teeth.bif --most-probable --given ache=yes")
    assert (best["most_probable"]["cavity"], best["probability"]) == ("yes", pytest.approx(0.8))
    assert "estimated by sampling" in shell.text("query teeth.bif cavity ache --samples 500")


def test_a_network_does_not_read_the_answers_in_the_rows(shell, network):
    Path("rows.csv").write_text("ache,cavity\nyes,no\n")
    assert shell.json("predict teeth.bif rows.csv --target cavity")["predictions"][0]["P(yes)"] == pytest.approx(0.8)


def test_learn_writes_a_network(shell):
    Path("rows.csv").write_text("a,b\n" + "p,u\n" * 40 + "p,v\n" * 10 + "q,u\n" * 10 + "q,v\n" * 40)
    assert shell.json("learn rows.csv")["edges"][0]["direction"] == "undecided"
    edges = shell.json("learn rows.csv --forbid 'b->a' --confidence -o ab.bif")["edges"]
    sure = dict.fromkeys(["probability", "forward"], pytest.approx(1, abs=1e-4))
    assert edges == [{"from": "a", "edge": "-->", "to": "b", "direction": "decided", **sure}]
    assert read_network("ab.bif").query("b", {"a": "p"})["u"] == pytest.approx(42 / 54)


def test_labels_cannot_drive_the_terminal(shell):
    Path("rows.csv").write_text("c,x\n" + "\x1b[2Jp,a\nq,b\n" * 2)
    assert "\x1b" not in shell.text("fit naive_bayes rows.csv --target c")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit cion flips.csv", "Did you mean 'coin'?"),
        ("fit flips.csv coin", "MODEL comes before DATA"),
        ("fit coin", "required: DATA"),
        ("fit coin none.csv", "none.csv"),
        ("fit coin penguins.csv", "None of the columns"),
        ("fit coin flips.csv --estimat ml", "Did you mean '--estimate'?"),
        ("fit coin flips.csv --a x", "--a takes a number"),
        ("fit coin flips.csv --max-iter -1", "--max-iter must be a whole number"),
        ("fit coin flips.csv -o flips.csv", "also uses that file"),
        ("fit coin flips.csv -o none/fit", "no folder"),
        ("fit coin flips.csv -o coin.fit --plot coin.gif", ".png"),
        ("fit own.py:nomal y.csv", "Did you mean 'normal'?"),
        ("fit broken.py:model y.csv", "line 2"),
        ("compare naive_bayes penguins.csv", "needs --target"),
        ("compare naive_bayes penguins.csv --target specie", "Did you mean 'species'?"),
        ("compare bayes_net penguins.csv --graph species- --target sex", "in quotes"),
        ("compare bayes_net penguins.csv --graph 'species->sex'", "Name the target"),
        ("predict flips.csv", "not a saved fit"),
        ("query teeth.bif cavity --given ache", "NAME=VALUE"),
        ("query teeth.bif cavity --given ache=yes --given ache=no", "twice"),
        ("learn penguins.csv -o penguins.bif", "continuous"),
    ],
)
def test_bad_input_gets_one_message(shell, own, network, line, message):
    Path("broken.py").write_text("x = 1\nx / 0\n")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in shell.error(line)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_the_target_is_by_default_the_one_that_the_model_was_built_for(shell):
    shell.text("fit naive_bayes penguins.csv --target sex -o p.platelet")
    assert shell.json("predict p.platelet penguins.csv")["target"] == "sex"


def test_a_site_of_many_states_leaves_room_for_the_others(shell):
    Path("m.py").write_text(
        "import pyro, torch, pyro.distributions as dist\n"
        "def m(n):\n"
        "    k = pyro.sample('k', dist.Categorical(torch.ones(150)))\n"
        "    last = pyro.sample('last', dist.Bernoulli(0.5))\n"
        "    with pyro.plate('rows', n):\n"
        "        pyro.sample('y', dist.Normal(k.double(), 0.1))\n"
    )
    Path("y.csv").write_text("y\n120.1\n119.9\n")
    text = shell.text("fit m.py:m y.csv")
    assert "P(k = 120)" in text and "P(last = 1)" in text and "Not shown: 149 states" in text
    assert len(shell.json("fit m.py:m y.csv")["summary"]) == 152


def test_the_device_is_an_option_of_the_fit(shell):
    assert shell.json("fit coin flips.csv --device cpu")["summary"]["theta"]["mean"] == pytest.approx(11 / 24)
    assert "abacus" in shell.error("fit coin flips.csv --device abacus")


def test_a_folder_is_fitted_and_predicted_by_partition(shell, monkeypatch):
    pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("platelet.data.partitions.PARTITION_CELLS", 1)
    rows = pd.read_csv("penguins.csv")[["species", "island", "body_mass_g"]].assign(count=2)
    rows.to_csv("rows.csv", index=False)
    Path("rows").mkdir()
    rows[:200].to_parquet("rows/0.parquet")
    rows[200:].to_parquet("rows/1.parquet")
    fit = "fit naive_bayes {} --target species --weights count -o {}.platelet"
    assert "2 partitions" in shell.json(fit.format("rows", "parts"))["reason"]
    shell.text(fit.format("rows.csv", "whole"))
    shell.text("predict parts.platelet rows -o parts.parquet")
    shell.text("predict whole.platelet rows.csv -o whole.csv")
    parts, whole = pd.read_parquet("parts.parquet"), pd.read_csv("whole.csv")
    pd.testing.assert_frame_equal(parts.astype({"species": str}), whole, check_dtype=False)
    assert "-o" in shell.error("predict parts.platelet rows")
    assert "data's folder" in shell.error("predict parts.platelet rows -o rows/2.parquet")
    assert shell.json("compare naive_bayes rows --target species --no-diagram")["test_rows"] == 86


def test_predict_forecasts_a_series(shell):
    Path("sales.csv").write_text("sold\n" + "\n".join(f"{10 + 2 * t + 0.01 * (-1) ** t}" for t in range(12)))
    shell.json("fit state_space sales.csv --target sold --trend true --estimate ml --keep-rows -o sales.fit")
    steps = shell.json("predict sales.fit --steps 2")["predictions"]
    assert [row["mean"] for row in steps] == pytest.approx([34, 36], abs=0.05)
