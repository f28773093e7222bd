"""Run workers in fresh processes, and judge every library's draws by one yardstick."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from platelet.solvers.convergence import diagnose

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".venv-peers" / "bin" / "python"
ENOUGH = 1000  # bulk ESS, of the worst quantity
_SCRATCH = tempfile.TemporaryDirectory()


@dataclass(frozen=True)
class Run:
    call: float  # seconds from the start of the fit to its draws, with compilation and lazy imports
    process: float  # and from the start of the process
    saved: dict[str, np.ndarray]

    @property
    def draws(self) -> np.ndarray:
        return self.saved["draws"]

    @property
    def ess(self) -> float:
        return least_ess(self.draws)

    @property
    def ess_per_second(self) -> float:
        """Of warm-up and sampling alone."""
        return least_ess(self.saved["alone_draws"]) / float(self.saved["alone_seconds"])

    def distance(self, other: "Run") -> float:
        """The largest difference between two means, in posterior sds."""
        varies = self.draws.std(axis=(0, 1)) > 1e-12
        mine, theirs = self.draws[..., varies], other.draws[..., varies]
        return float(np.max(np.abs(mine.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / mine.std(axis=(0, 1))))


def least_ess(draws: np.ndarray) -> float:
    return float(np.nanmin(diagnose(draws).ess_bulk))


def _work(library: str, model: str, caches: Path, **settings: object) -> Run:
    out = Path(_SCRATCH.name) / "run.npz"
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={caches}", "PYTHONWARNINGS": "ignore"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    job = json.dumps({"library": library, "model": model, "out": str(out), "seed": 0} | settings)
    command = [sys.executable if library == "platelet" else str(PEERS), "-m", "benchmarks.sampling.worker", job]
    launched = time.time()
    finished = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{library} failed on {model}:\n{finished.stderr}")
    with np.load(out) as stored:
        saved = dict(stored)
    return Run(float(saved["stopped"] - saved["started"]), float(saved["stopped"] - launched), saved)


@cache
def _used_before(library: str) -> Path:
    """An untimed fit leaves bytecode, the disk cache and PyTensor's generic kernels as a returning user has them."""
    caches = Path(_SCRATCH.name) / library
    caches.mkdir()
    _work(library, "earlier_work" if library == "nutpie" else "schools", caches, draws=10)
    return caches


def run(library: str, model: str, **settings: object) -> Run:
    """Only PyTensor keeps anything about a model, and each run gets its own copy of the generic caches."""
    caches, spare = _used_before(library.removesuffix("_svi")), Path(_SCRATCH.name) / "spare"
    shutil.copytree(caches, spare)
    try:
        return _work(library, model, caches, **settings)
    finally:
        shutil.rmtree(caches)
        spare.rename(caches)


def until_enough(library: str, model: str, draws: int, **settings: object) -> Run:
    """The first run whose ESS is enough, or else the third. Those before it are not charged to it."""
    for _ in range(3):
        result = run(library, model, draws=draws, **settings)
        if result.ess >= ENOUGH:
            break
        draws = int(draws * min(1.3 * ENOUGH / result.ess, 5))
    return result
