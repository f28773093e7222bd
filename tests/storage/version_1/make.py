"""Write the files of `cases.py`, and what their writer answered when it read them back.

Only Platelet 0.1.0 (commit 1d1ed63) writes format 1. With that on the path, run `python make.py`.
"""

import json
from pathlib import Path

from cases import CASES, answers

from platelet import load
from platelet.posterior import memory, stored_locals

FOLDER = Path(__file__).parent
memory._DRAWS, stored_locals._DRAWS = 100, 200  # to keep the files small

recorded = {}
for name, case in CASES.items():
    posterior = case.fit()
    sites = [name for name, site in posterior.program.sites.items() if site.is_latent or site.kind == "deterministic"]
    for rows in [False, True] if posterior.has_rows else [False]:
        path = posterior.save(FOLDER / f"{name}{'.rows' * rows}.fit", rows=rows)
        recorded[path.name] = answers(load(path, case.model), case, sites)
lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in recorded.items()]
(FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
