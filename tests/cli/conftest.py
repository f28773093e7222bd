import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from platelet.cli import main

PENGUINS = Path(__file__).resolve().parents[2] / "examples" / "penguins.csv"


class Shell:
    def __init__(self, capsys):
        self._capsys = capsys

    def _run(self, line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *self._capsys.readouterr()

    def text(self, line):
        status, out, err = self._run(line)
        assert status == 0, err
        return out

    def json(self, line):
        return json.loads(self.text(f"{line} --json"), parse_constant=pytest.fail)

    def error(self, line):
        status, out, err = self._run(line)
        assert status in (1, 2)
        assert out == ""
        assert err.startswith("platelet: ")
        assert err.count("\n") == 1
        return err


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs commands in a folder that has penguins.csv, and flips.csv with 9 heads and 11 tails."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    shutil.copy(PENGUINS, tmp_path)
    Path("flips.csv").write_text("flip\n" + "heads\n" * 9 + "tails\n" * 11)
    return Shell(capsys)
