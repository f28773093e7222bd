"""Damaged files, limits, and writes that are cut short."""

import datetime
import json
import pickle
import random
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

from platelet import PlateletError, fit, load, models
from platelet.errors import DataError, LimitError
from platelet.storage import archive
from platelet.storage.codec import Encoder, decoded
from tests.storage.user_models import ROWS

resource = pytest.importorskip("resource")


@pytest.fixture(scope="module")
def posterior():
    return fit(models.naive_bayes(ROWS[["x", "grade"]], "grade"), ROWS)


@pytest.fixture
def path(posterior, tmp_path):
    return posterior.save(tmp_path / "saved.fit")


def rewrite(path, change, compression=zipfile.ZIP_STORED):
    """Edit the JSON, leaving an archive whose checksums are right."""
    with zipfile.ZipFile(path) as old:
        tree, arrays = json.loads(old.read("fit.json")), old.read("arrays.bin")
    text = change(tree)
    with zipfile.ZipFile(edited := path.with_name("edited.fit"), "w", compression) as new:
        new.writestr("fit.json", text if isinstance(text, str) else json.dumps(tree))
        new.writestr("arrays.bin", arrays)
    return edited


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def test_damaged_bytes_are_refused_or_change_nothing(posterior, path):
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for trial in range(400):
        at = rng.randrange(len(whole)) if trial % 2 else -rng.randrange(2, 140)  # the archive's directory is last
        flipped = whole[:at] + bytes([whole[at] ^ (1 << rng.randrange(8))]) + whole[at + 1 :]
        path.write_bytes(rng.choice([flipped, flipped, whole[:at], whole[:at] + rng.randbytes(3) + whole[at:]]))
        try:
            assert (load(path).mean("mu_x") == posterior.mean("mu_x")).all()
        except PlateletError:
            refused += 1
    assert refused > 300


def test_edited_json_raises_only_our_errors(path):
    rng, refused = random.Random(1), 0
    junk = [None, -1, 0, 3, 1e308, 10**30, "x", "", [], {}, [[]], True, {"$": "Posterior"}, {"$": "tuple"}]

    def spoil(tree):
        holder, key = rng.choice(list(places(tree)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = rng.choice(junk)

    for _ in range(250):
        try:
            load(rewrite(path, spoil))
        except PlateletError:
            refused += 1
    assert refused > 125


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", pickle.dumps({"a": 1})])
def test_other_files(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(DataError, match="other' is damaged, or is not a saved fit"):
        load(tmp_path / "other")
    with pytest.raises(DataError, match="No such file"):
        load(tmp_path / "absent")


def first(tree, key):
    return next(holder for holder, name in places(tree) if name == key)


@pytest.mark.parametrize(
    "change",
    [
        lambda tree: first(tree, "function").update(function="torch.load"),
        lambda tree: first(tree, "function").update(function={"$": "named", "name": "Normal"}),
        lambda tree: first(tree, "family").update(family={"$": "named", "name": "print"}),
        lambda tree: tree["fit"].update(method={"$": "Path"}),
        lambda tree: tree["nodes"][0].update(args=[{"$": "node", "at": 0}]),
    ],
)
def test_a_file_names_only_listed_operations_and_records(change, path):
    with pytest.raises(DataError, match="damaged"):
        load(rewrite(path, change))


def test_a_later_version_is_named(path):
    with pytest.raises(PlateletError, match=r"version 3 .* Upgrade"):
        load(rewrite(path, lambda tree: tree.update(version=3)))


def repeated(tree):
    return next(holder for holder, key in places(tree) if holder[key] == "repeated")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: repeated(tree).update(shape=[10**5, 10**5]), "the limit is 4,294,967,296"),
        (lambda tree: tree["fit"].update(method=json.loads("[" * 110 + "]" * 110)), "nested at most 100 deep"),
        (lambda tree: "[" * 100_000, "damaged"),
    ],
)
def test_a_small_file_cannot_fill_the_memory(change, message, path):
    edited = rewrite(path, change)
    tracemalloc.start()
    try:
        with pytest.raises(PlateletError, match=message):
            load(edited)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_compressed_and_oversized_files(posterior, path, monkeypatch):
    with pytest.raises(DataError, match="compressed"):
        load(rewrite(path, lambda tree: None, zipfile.ZIP_DEFLATED))
    monkeypatch.setattr(archive, "MOST_BYTES", 1000)
    for attempt in (lambda: load(path), lambda: posterior.save(path)):
        with pytest.raises(LimitError, match="limits are 1,000"):
            attempt()


def test_any_plain_value_survives():
    rng = random.Random(2)
    leaves = [None, True, 2**70, -0.0, 0.1, float("inf"), float("nan"), "$", "é\ud800\n", Decimal("1.50")]
    leaves += [range(1, 9, 2), frozenset({1, 2}), ...]
    leaves += [datetime.date(2020, 2, 29), datetime.datetime(2020, 1, 2, 3, 4), datetime.time(5, 6)]

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
        array = (
            np.arange(6)
            .astype(rng.choice(["bool", "uint16", "int8", "int64", "float32", "float64"]))
            .reshape(2, 3)
            .T[: rng.randrange(4)]
        )
        return rng.choice([rng.choice(leaves), array, items, tuple(items), {rng.choice(leaves): i for i in items}])

    for _ in range(200):
        original, encode = value(4), Encoder()
        text = json.dumps(encode(original), allow_nan=False)
        assert repr(decoded(json.loads(text), encode.arrays)) == repr(original)


def test_a_full_disk_leaves_the_old_file_whole(posterior, path):
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # writes fail part of the way through
    try:
        with pytest.raises(PlateletError, match=r"Cannot write .*saved\.fit"):
            posterior.save(path, rows=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old and list(path.parent.iterdir()) == [path]


KILLED_WHILE_WRITING = """
import os, signal, sys
from platelet.files import write_file
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
write_file(sys.argv[1], b"new" * 10_000)
"""


def test_a_kill_leaves_the_old_file_whole(path):
    old = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == old


def test_saving_keeps_links_and_permissions_and_is_repeatable(posterior, path):
    old, link = path.read_bytes(), path.with_name("link.fit")
    path.chmod(0o600)
    link.symlink_to(path)
    posterior.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and path.read_bytes() == old
    for target in (path.parent, path.parent / "absent" / "saved.fit"):
        with pytest.raises(PlateletError, match="Cannot write"):
            posterior.save(target)


def test_a_fit_does_not_keep_its_executor_or_device(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        posterior = fit(models.coin(), {"flip": [0, 1]}, executor=executor, device="cpu")
    with zipfile.ZipFile(posterior.save(tmp_path / "saved.fit")) as saved:
        assert not {"executor", "device"} & json.loads(saved.read("fit.json"))["fit"]["options"].keys()
    assert pickle.loads(pickle.dumps(posterior)).options.executor is None
