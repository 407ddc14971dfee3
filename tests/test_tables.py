import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lib.tables import read_csv, write_csv


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_types_and_values_survive(tmp_path, name):
    table = pd.DataFrame(
        {
            "digits": ["007", "7", "1e3"],
            "=odd": ["NA", "", "'=1"],
            "empty": ["", "", ""],
            "lines": ['a,"b"\r\nc', " é ", "-"],
            "label": [-1, 0, 1],
            "score": [0.1 + 0.2, np.nan, -1e-300],
            "low": [np.nan] * 3,
            "flag": [True, False, True],
        }
    )
    write_csv(table, tmp_path / name)
    pd.testing.assert_frame_equal(read_csv(tmp_path / name), table, check_exact=True)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.text("\"',\n\r\t =-+@0é\\"), min_size=1, max_size=4))
def test_any_text_survives(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    write_csv([{"text": text} for text in texts], path)
    assert read_csv(path)["text"].tolist() == texts


def test_formulas_are_defused_and_numbers_are_not(tmp_path):
    names = ["=1+1", "+a", "-a", "@a", " =a", "\ta"]
    write_csv([{"name": name, "label": -1, "score": None} for name in names], tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines()))
    assert rows == [["name", "label", "score"], *([f"'{name}", "-1", ""] for name in names)]


def test_an_empty_table_keeps_its_columns(tmp_path):
    write_csv(pd.DataFrame(columns=["a", "b"]), tmp_path / "a.csv")
    table = read_csv(tmp_path / "a.csv")
    assert (list(table.columns), len(table)) == (["a", "b"], 0)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    write_csv([{"a": 1}], tmp_path / "a.csv")

    def fill_up(path, content):
        path.write_text("half", "utf-8")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        write_csv([{"a": 2}], tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv")["a"].tolist() == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]
