"""Parquet folders as pandas, Dask, Spark and PyArrow write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from platelet import fit, models
from platelet.data.partitions import Partitions
from platelet.errors import DataError


def by_dask(frame, folder):
    import dask.dataframe as dd

    dd.from_pandas(frame, npartitions=3).to_parquet(folder)


def by_kind(frame, folder):
    frame.to_parquet(folder, partition_cols=["kind"])
    (folder / "_SUCCESS").touch()
    (folder / ".DS_Store").write_text("no table")


def with_other_types(frame, folder):
    """Each file has its own dictionary of labels, and whole numbers are floats in one of them."""
    for number, part in enumerate((frame[:2000], frame[2000:].astype({"eggs": float}), frame[:0])):
        table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
        table = table.set_column(1, "colour", table["colour"].dictionary_encode())
        pq.write_table(table, folder / f"part {number}.parquet", row_group_size=700)


@pytest.mark.parametrize("write", [by_dask, by_kind, with_other_types])
def test_a_folder_gives_the_frames_fit(birds, tmp_path, monkeypatch, write):
    monkeypatch.setattr("platelet.data.partitions.PARTITION_CELLS", 10_000)
    write(birds, tmp_path)
    assert Partitions.of(tmp_path).frame.npartitions >= 3
    model = models.naive_bayes(str(tmp_path), "kind")
    for name, expected in models.naive_bayes(birds, "kind").features.items():
        feature = model.features[name]
        assert (feature.kind, feature.states) == (expected.kind, expected.states)
        assert (feature.centre, feature.variance) == pytest.approx((expected.centre, expected.variance))
    found, expected = (fit(model, data) for data in (str(tmp_path), birds))
    assert (found.n_rows, found.log_evidence) == (len(birds), pytest.approx(expected.log_evidence, rel=1e-10))
    np.testing.assert_allclose(
        found.predict("kind", birds[::50]).probs, expected.predict("kind", birds[::50]).probs, 1e-6
    )


def test_a_folder_that_is_written_again_is_read_again(tmp_path):
    for side in ("heads", "tails"):
        pd.DataFrame({"flip": [side] * 8}).to_parquet(tmp_path / "flips.parquet")
        assert models.naive_bayes(tmp_path, "flip").features["flip"].states == (side,)
        assert fit(models.coin(), tmp_path).predict("flip").probs[side].item() == pytest.approx(10 / 12)


def test_a_folder_of_other_things_is_refused(tmp_path):
    with pytest.raises(DataError, match="no Parquet files"):
        fit(models.coin(), tmp_path)
    (tmp_path / "notes.txt").write_text("flip\nheads\n")
    with pytest.raises(DataError, match=r"notes\.txt"):
        fit(models.coin(), tmp_path)
