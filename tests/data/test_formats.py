import csv
import gzip
import io
import random
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from platelet.data import limits, read_data, write_table
from platelet.errors import DataError, LimitError, PlateletError

ROWS = {
    "town": ["Süd", "None", None, "Süd"],
    "kg": [70.5, None, 68.25, 81.0],
    "ill": [True, False, True, True],
}
FRAME = pd.DataFrame(ROWS)
WRITERS = {
    "t.xlsx": lambda stream: FRAME.to_excel(stream, index=False, engine="openpyxl"),
    "t.parquet": FRAME.to_parquet,
    "t.jsonl": lambda stream: FRAME.to_json(stream, orient="records", lines=True),
    "t.json": lambda stream: FRAME.to_json(stream, orient="records"),
    "t.csv.gz": lambda stream: FRAME.to_csv(stream, compression={"method": "gzip", "mtime": 0}),
}


def saved(name):
    WRITERS[name](stream := io.BytesIO())
    return stream.getvalue()


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(read, contents, name):
    assert contents(read(saved(name), name)) == ROWS


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_raises_only_our_errors(read, contents, name):
    generator, whole, refused = random.Random(0), saved(name), 0
    for _ in range(40):
        start = generator.randrange(len(whole))
        try:
            contents(read(whole[:start] + generator.randbytes(2) + whole[start + 2 :], name))
        except PlateletError:
            refused += 1
    assert refused


def test_parquet_declares_states_only_if_pandas_wrote_them(read):
    declared = pd.DataFrame({"a": pd.Categorical(["y", "x"], ["y", "z", "x"])}).to_parquet()
    assert read(declared, "t.parquet").find("a").declared_states == ("y", "z", "x")
    pq.write_table(pa.table({"a": pa.array(["y", "x"]).dictionary_encode()}), stream := io.BytesIO())
    column = read(stream.getvalue(), "t.parquet").find("a")
    assert (column.declared_states, column.labels()) == (None, ("x", "y"))


def test_a_sheet_is_found_behind_a_cover_and_below_a_title(read, contents):
    rows = [["Visits"], [], [None, "a", "b"], [None, "x", 1], [], [None, "y", "2,5"]]
    table = read(workbook(Cover=[["Read me"]], Data=rows), "t.xlsx")
    assert contents(table) == {"a": ["x", "y"], "b": [1, 2.5]}
    assert table.find("b").where(1).endswith("t.xlsx', row 6, column 'b'")


def test_one_of_several_sheets_must_be_chosen(read, contents, tmp_path):
    with pytest.raises(DataError, match=r"'Old', 'New'.*t.xlsx#Old"):
        read(workbook(Old=[["a", "b"], [1, 2]], New=[["a", "b"], [3, 4]]), "t.xlsx")
    assert contents(read_data(f"{tmp_path}/t.xlsx#New")) == {"a": [3], "b": [4]}


def test_a_merged_cell_is_no_gap(read, contents):
    content = workbook(merge="A2:A3", Data=[["a", "b"], ["x", 1], [None, 2], [None, 3]])
    assert contents(read(content, "t.xlsx"))["a"] == ["x", "x", None]


@pytest.mark.parametrize(("cell", "message"), [("#DIV/0!", "spreadsheet error"), ("=1+1", "never calculated")])
def test_a_formula_without_a_value_is_no_gap(read, contents, cell, message):
    with pytest.raises(DataError, match=f"row 3, column.*{message}"):
        contents(read(workbook(Data=[["a", "b"], ["x", 1], ["y", cell]]), "t.xlsx"))


def scripted(write):
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["a", "b"], [1, 5], [2, 0], [3, 7]]):
            sheet.write_row(row, 0, cells)
        write(book, sheet)
    return stream.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        lambda book, sheet: sheet.write("B3", "=A3*2"),
        lambda book, sheet: sheet.write_formula("B3", "=A3*2", value=""),
        lambda book, sheet: sheet.write_array_formula("B3:B4", "{=A3:A4*2}"),
        lambda book, sheet: (book.set_calc_mode("manual"), sheet.write("B3", "=A3*2")),
    ],
)
def test_a_script_s_placeholder_is_no_zero(read, write):
    table = read(scripted(write), "t.xlsx")
    assert table.find("a").numbers().tolist() == [1, 2, 3]
    with pytest.raises(DataError, match="row 3, column B has a formula that was never calculated"):
        table.find("b").numbers()


def test_a_result_that_was_stored_is_read(read, contents):
    content = scripted(lambda book, sheet: sheet.write_formula("B2", "=A2*2", value=2))
    assert contents(read(content, "t.xlsx"))["b"] == [2, 0, 7]
    # As a spreadsheet saves it: with no request to calculate.
    scripted_book = zipfile.ZipFile(io.BytesIO(scripted(lambda book, sheet: sheet.write("B2", "=A2-1"))))
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as book:
        for name in scripted_book.namelist():
            book.writestr(name, scripted_book.read(name).replace(b' fullCalcOnLoad="1"', b""))
    assert contents(read(stream.getvalue(), "t.xlsx"))["b"] == [0, 0, 7]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ('{"a": 2.5, "b": "2024-01-01T00:00"}', {"a": 2.5, "b": "2024-01-01T00:00"}),
        ('{"a": "NA", "b": "y"}', {"a": None, "b": "y"}),
        ('{"b": "y", "c": 3}', {"a": None, "b": "y", "c": 3}),
        ('{"a": 9007199254740993, "b": "y"}', {"a": 2**53 + 1, "b": "y"}),
    ],
)
def test_a_late_line_of_json_may_be_unlike_the_first(read, contents, late, expected):
    found = contents(read('{"a": 1, "b": "x"}\n' * 2000 + late, "t.jsonl"))
    assert {name: cells[-1] for name, cells in found.items()} == expected


@pytest.mark.parametrize(
    "late", ["null", "[1]", '{"a": 1, "a": 2}', '{"a": 1} {"a": 2}', '{"a": ' + "[" * 50_000], ids=range(5)
)
def test_a_late_fault_in_json_is_named(read, late):
    with pytest.raises(DataError, match="row 5001"):
        read('{"a": 1}\n' * 5000 + late + '\n{"a": 1}', "t.jsonl")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n\n{"a": 2,}\n', "row 3 is not valid JSON"),
        ('{"a": 1}\n[2]\n', "row 2 is not an object"),
        ('{"a": 1, "a": 2}\n', "'a' occurs twice"),
        ('{"a": 1}\n{"a": 2}\n{"a": "x"}\n', "row 3, column 'a'"),
        ('{"a": {"b": 1}}\n', "column 'a' is not an array"),
        ('{"a": ' + "[" * 70 + "1" + "]" * 70 + "}", "column 'a' is not an array"),
        ("[" * 100_000, "cannot be read"),
    ],
    ids=range(7),
)
def test_faults_in_json_lines(read, contents, content, message):
    with pytest.raises(DataError, match=message):
        contents(read(content, "t.jsonl"))


def test_json_lines_hold_vectors(read):
    assert read('{"x": [1, 2]}\n{"x": [3, 4]}', "t.jsonl").find("x").numbers().tolist() == [[1, 2], [3, 4]]


def test_paths_that_cannot_be_read(tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "No such file"),
        (tmp_path, "no Parquet files"),
        (tmp_path / "old.xls", "Save it as"),
        ("a,b\n1,2", "path"),
    ]:
        with pytest.raises(DataError, match=message):
            read_data(path)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("limit", [["MAX_FILE_BYTES"], ["MAX_CELLS", "MAX_SHEET_CELLS"], ["MAX_COLUMNS"]])
def test_limits_hold_in_every_format(read, monkeypatch, name, limit):
    for constant in limit:
        monkeypatch.setattr(limits, constant, 2)
    with pytest.raises(LimitError, match=r"limit (is|of) 2"):
        read(saved(name), name)


def test_a_file_that_unpacks_past_the_limit_is_refused_without_being_held(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 30_000_000)
    content = gzip.compress(b"1\n" * 500_000) * 40
    read("a\n1\n")  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(LimitError):
            read(content, "t.csv.gz")
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


def test_formulas_are_written_as_text(tmp_path):
    frame = pd.DataFrame({"=a": pd.Categorical(["=1+1", "@x", "-2", "+"]), "b": [-1.5, 2, 3, 4]})
    rows = csv.reader(write_table(frame, tmp_path / "t.csv").read_text().splitlines())
    assert list(rows) == [["'=a", "b"], ["'=1+1", "-1.5"], ["'@x", "2"], ["-2", "3"], ["'+", "4"]]
    assert frame["=a"][0] == "=1+1"


def test_a_table_is_not_written_under_another_format_s_name(tmp_path):
    with pytest.raises(PlateletError, match=r"written as \.csv"):
        write_table(FRAME, tmp_path / "t.xlsx")


@pytest.mark.parametrize("seed", range(20))
def test_written_tables_read_back(tmp_path, contents, seed):
    generator = random.Random(seed)
    labels = ["=SUM(A1)", "-", "a,b", 'say "hi"', "Île", "None", "x;y", "@home", "北", None]
    pools = [labels, [0.5, -1e-7, 2.5e12, 1.234, None], [0, 1, 17], labels]
    count = generator.randint(1, 30)
    rows = {f"c{n}": generator.choices(pool, k=count) for n, pool in enumerate(pools[: generator.randint(1, 4)])}
    assert contents(read_data(write_table(pd.DataFrame(rows), tmp_path / "t.csv"))) == rows


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet"])
def test_frames_are_written_one_after_another(tmp_path, contents, name):
    assert contents(read_data(write_table(iter([FRAME[:1], FRAME[1:]]), tmp_path / name))) == ROWS


def test_a_failure_among_the_frames_leaves_the_old_file(tmp_path):
    def frames():
        yield FRAME
        raise DataError("bad rows")

    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(DataError, match="bad rows"):
        write_table(frames(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch, contents):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_table(FRAME, "~/t.csv") == tmp_path / "t.csv"
    assert contents(read_data("~/t.csv")) == ROWS


def test_a_folder_of_parquet_files_is_one_table(tmp_path, contents, monkeypatch):
    FRAME[:2].to_parquet(tmp_path / "0.parquet")
    FRAME[2:].to_parquet(tmp_path / "1.parquet")
    assert contents(read_data(tmp_path)) == ROWS
    monkeypatch.setattr(limits, "MAX_CELLS", 11)
    with pytest.raises(LimitError, match="4 rows"):
        read_data(tmp_path)


def test_a_dask_frame_is_not_read_whole_unasked():
    with pytest.raises(DataError, match=r"in memory.*compute"):
        read_data(pytest.importorskip("dask.dataframe").from_pandas(FRAME))


@pytest.mark.parametrize("rows", [0, 70_000])
def test_a_table_that_is_written_in_pieces_comes_back_whole(tmp_path, rows):
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=rows), "row": np.arange(rows)})
    back = read_data(write_table([frame, frame], tmp_path / "rows.csv")).frame()
    assert back.to_dict("list") == pd.concat([frame, frame]).to_dict("list")
