import pytest

from platelet.data import read_data


@pytest.fixture
def read(tmp_path):
    """Save text or bytes as a file, and read it."""

    def save_and_read(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name)

    return save_and_read


@pytest.fixture
def contents():
    """A table as a model sees it: labels or numbers by lower-case name, with None for gaps."""

    def values(column):
        if column.is_text:
            labels = column.labels()
            return [labels[code] if code >= 0 else None for code in column.codes(labels)]
        return [number if number == number else None for number in column.numbers().tolist()]

    return lambda table: {name.lower(): values(column) for name, column in table.columns.items()}
