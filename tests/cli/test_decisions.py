from pathlib import Path

import pandas as pd
import pytest

from tests.decisions.test_files import NET
from tests.networks.test_dynamic import umbrella


def test_decide(shell):
    Path("umbrella.net").write_text(NET)
    found = shell.json("decide umbrella.net --information")
    assert found["expected_utility"] == pytest.approx(87.5)
    assert found["policy"]["umbrella"][1] == {"if": {"forecast": "cloudy"}, "then": "take"}
    assert found["value_of_information"] == pytest.approx({"weather": 0.7 * 100 + 0.3 * 70 - 87.5, "forecast": 0})
    assert "Decide umbrella = leave." in shell.text("decide umbrella.net --given forecast=sunny --diagram best.svg")
    assert "comfort" in Path("best.svg").read_text()
    assert "platelet decide" in shell.error("query umbrella.net")
    assert "open decision" in shell.error("decide umbrella.net --before weather")


def test_information_and_sensitivity(shell):
    umbrella().initial.save("day.bif")
    assert shell.json("information day.bif rain")["bits"] == pytest.approx({"umbrella": 0.3973}, abs=1e-4)
    found = shell.json("sensitivity day.bif umbrella=yes")
    assert found["probability"] == pytest.approx(0.55)
    assert [entry["derivative"] for entry in found["entries"][:2]] == pytest.approx([0.7, -0.7])
    assert "rain=no" in shell.text("sensitivity day.bif rain=yes --given umbrella=yes")
    assert "no state 'maybe'" in shell.error("sensitivity day.bif rain=maybe")


def test_track(shell):
    umbrella().save("days.bif")
    Path("seen.csv").write_text("umbrella\nyes\nyes\n")
    for flags, expected in [("", [0.818, 0.883]), ("--smooth", [0.883, 0.883]), ("--forecast 1", [0.653])]:
        shell.text(f"track days.bif seen.csv rain {flags} -o rain.csv")
        assert pd.read_csv("rain.csv")["P(rain=yes)"].tolist() == pytest.approx(expected, abs=5e-4)
    assert shell.json("track days.bif seen.csv")["probabilities"][0]["row"] == 1
    assert "Did you mean 'rain'" in shell.error("track days.bif seen.csv rian")


def test_dynamics(shell):
    umbrella().sample(100, 10).assign(note=0.5).to_csv("days.csv", index=False)
    learned = shell.json("dynamics days.csv --sequence sequence --ignore note -o days.bif --diagram days.svg")
    assert learned["parents"] == {"rain": ["rain[t-1]"], "umbrella": ["rain"]}
    given = shell.json("dynamics days.csv --sequence sequence --graph 'rain[t-1]->rain->umbrella'")
    assert given["log_likelihood"] == pytest.approx(learned["log_likelihood"])
    assert len(shell.json("track days.bif days.csv --sequence sequence --forecast 2")["probabilities"]) == 20


def test_every_column_of_a_sequence_is_accounted_for(shell):
    umbrella().save("days.bif")
    Path("seen.csv").write_text("umbrella,farm,note\nyes,010,b\nyes,007,a\nyes,010,a\n")
    assert "name it with --sequence." in shell.error("track days.bif seen.csv")
    assert "leave it out with --ignore" in shell.error("track days.bif seen.csv --sequence farm")
    assert "pass --one-sequence" in shell.error("dynamics seen.csv")
    assert shell.json("dynamics seen.csv --one-sequence --ignore farm")["parents"].keys() == {"umbrella", "note"}
    shell.text("track days.bif seen.csv --sequence farm --ignore note --forecast 1 -o ahead.csv")
    ahead = pd.read_csv("ahead.csv", dtype={"farm": str}).set_index("farm")["P(rain=yes)"]
    assert ahead.to_dict() == pytest.approx({"007": 0.3 + 0.4 * 9 / 11, "010": 0.3 + 0.4 * 621 / 703})
