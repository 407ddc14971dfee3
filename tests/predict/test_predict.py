import csv
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from camera_files import ome
from dot_model import dots, write_dot_model
from PIL import Image
from scipy.stats import binomtest

from lib import predict
from lib.cli import main
from lib.data import simulate
from lib.images import read_image
from lib.predict import batch
from lib.report.site import EXAMPLES

FORMAT_1 = Path(__file__).parent / "format_1"  # 1.1.0's demo model, and simulated images


@pytest.fixture(scope="module")
def model():
    return predict.Model()


@pytest.fixture
def cells(tmp_path):
    """Two different cells under one name."""
    files = [tmp_path / "cells" / folder / "cell.png" for folder in ("a", "b é")]
    for file, title in zip(files, ("blast", "lymphocyte"), strict=True):
        file.parent.mkdir(parents=True)
        Image.fromarray(simulate.example(*EXAMPLES[title])).save(file)
    return files


@pytest.fixture
def run(capsys):
    def command(*arguments):
        code = main(["predict", *map(str, arguments)])
        out, err = capsys.readouterr()
        return code, list(csv.DictReader(io.StringIO(out))), err

    return command


@pytest.fixture
def count(run, tmp_path, monkeypatch):
    """The command with a model that takes dots for cells, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run(*arguments, "--model", write_dot_model(tmp_path / "dots.onnx"))


def save(path, *scores, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(dots(*scores)).save(path, **options)


def lines(path):
    return list(csv.reader(io.StringIO(Path(path).read_text("utf-8"))))


def with_card(path, **changes):
    graph = onnx.load(write_dot_model(path))
    card = json.loads(next(each.value for each in graph.metadata_props if each.key == "card"))
    onnx.helper.set_model_props(graph, {"card": json.dumps(card | changes)} if changes else {})
    onnx.save(graph, path)
    return path


def test_a_folder_gives_the_models_answer_for_each_image_once(run, cells, model, tmp_path):
    code, rows, _ = run(tmp_path / "cells", cells[0])
    assert code == 0
    assert [row["path"] for row in rows] == list(map(str, cells))
    for row, file in zip(rows, cells, strict=True):
        answer = model(read_image(file))
        assert float(row["score"]) == pytest.approx(answer.score, abs=1e-4)
        assert row["call"] == answer.call


@pytest.mark.parametrize(
    ("name", "size", "score", "call", "found"),
    [  # as 1.1.0 gave them
        ("blast", 0, 0.98270, "blast-like", 1),
        ("lymphocyte", 0, 0.00430, "normal", 1),
        ("field", 0, 0.89572, "blast-like", 6),
        ("cutout", 0, 0.22962, "normal", 1),
        ("cutout", 0.08, 0.72143, "blast-like", 1),
    ],
)
def test_a_model_of_format_1_gives_its_old_answers(run, name, size, score, call, found):
    file, model = FORMAT_1 / f"{name}.jpg", FORMAT_1 / "model.onnx"
    *answer, cells = predict.Model(model)(read_image(file), um_per_pixel=size)
    assert (answer, len(cells)) == ([pytest.approx(score, abs=1e-3), call, ""], found)
    _, (row,), _ = run(file, "--model", model, *["--um-per-pixel", size] * bool(size))
    assert (float(row["score"]), row["call"]) == (pytest.approx(score, abs=1e-3), call)
    assert (row["blast_like"], row["threshold"]) == ("", "")


@pytest.mark.parametrize("commit", ["02d239d", "d906e14"], ids=["1.0.0", "1.1.0"])
def test_the_files_that_were_released_still_score(run, tmp_path, commit):
    command = ["git", "-C", FORMAT_1, "show", f"{commit}:lib/released/model.onnx"]
    if (
        not shutil.which("git")
        or (shown := subprocess.run(command, capture_output=True)).returncode
    ):
        pytest.skip("needs the repository's history")
    (model := tmp_path / "old.onnx").write_bytes(shown.stdout)
    code, rows, _ = run(FORMAT_1 / "blast.jpg", FORMAT_1 / "lymphocyte.jpg", "--model", model)
    assert code == 0 and [row["call"] for row in rows] == ["blast-like", "normal"]


@pytest.mark.parametrize("option", ["--threshold=0.3", "--cells=a.csv", "--patients=a.csv"])
def test_a_model_of_format_1_counts_no_cells(run, option):
    code, rows, err = run(FORMAT_1 / "field.jpg", "--model", FORMAT_1 / "model.onnx", option)
    assert (code, rows) == (1, []) and "model of version 2" in err


def test_a_field_gives_its_count_and_a_row_per_cell(count):
    save("field.png", 0.2, 0.8, 0.6)
    save("empty.png")
    code, rows, _ = count("field.png", "empty.png", "--cells", "cells.csv")
    assert code == 0
    assert ",".join(rows[0]) == "path,score,call,note,cells,blast_like,um_per_pixel,threshold"
    assert [",".join(row.values()) for row in rows] == [
        "field.png,0.8,blast-like,2 of 3 white cells blast-like,3,2,0.25,0.5",
        "empty.png,,unsure,no white cell found,0,0,,0.5",
    ]
    assert list(map(",".join, lines("cells.csv"))) == [
        "path,cell,x,y,score,call",
        "field.png,1,20,30,0.2,normal",
        "field.png,2,50,30,0.8,blast-like",
        "field.png,3,80,30,0.6,blast-like",
    ]


def test_cells_are_placed_in_the_upright_image_even_when_it_is_shrunk(count, monkeypatch):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(dots(0.8).repeat(2, 0).repeat(2, 1))).save("a.png", exif=exif)
    monkeypatch.setattr(batch, "MODEL_PIXELS", dots().size // 3)
    _, (row,), _ = count("a.png", "--cells", "cells.csv", "--um-per-pixel", 0.05)
    assert lines("cells.csv")[1][2:4] == ["40", "60"]
    assert row["um_per_pixel"] == "0.05"
    assert count("a.png")[1][0]["um_per_pixel"] == "0.125"  # the model saw pixels twice as wide


def test_each_sub_folder_is_a_patient(count):
    save("ward/007/day 1/a.png", 0.2, 0.8, 0.6)
    save("ward/007/day 2/a.png", 0.2)
    save("ward/=b/smudge.png")
    save("ward/stray.png", 0.8)
    count("ward", Path("ward/007").absolute(), "--patients", "patients.csv")
    heading, first, second, stray = lines("patients.csv")
    assert ",".join(heading) == "patient,images,cells,blast_like,share,low,high"
    assert first[:5] == ["007", "2", "4", "2", "0.5"]
    assert second == ["'=b", "1", "0", "0", "", "", ""]
    assert stray[:5] == ["ward", "1", "1", "1", "1.0"]
    for row in first, stray:
        wilson = binomtest(int(row[3]), int(row[2])).proportion_ci(method="wilson")
        assert list(map(float, row[5:])) == pytest.approx(list(wilson), abs=1e-4)


def test_two_folders_of_one_name_are_two_patients(count):
    for site in "north", "south":
        save(f"{site}/P1/a.png", 0.8)
    count("north", "south", "--patients", "patients.csv")
    assert [Path(row[0]).parent.name for row in lines("patients.csv")[1:]] == ["north", "south"]


def test_a_pattern_names_patients_or_says_why_it_cannot(count):
    for name in "P01_a", "p01_b", "P02_a":
        save(f"ward/prep1_may/{name}.png", 0.8)
    count("ward", "--patients", "patients.csv", "--pattern", r"(?P<patient>P\d+)_[^/]*$")
    assert [row[:2] for row in lines("patients.csv")[1:]] == [["P01", "2"], ["P02", "1"]]
    causes = {
        r"(?P<patient>P\d+)_": "ambiguous",
        r"(?P<patient>Q\d+)": "does not match",
        r"P\d+": "(?P<patient>...)",
        "(": "no regular expression",
    }
    for pattern, cause in causes.items():
        code, rows, err = count("ward", "--patients", "other.csv", "--pattern", pattern)
        assert (code, rows) == (1, []) and cause in err
    assert "Give both" in count("ward", "--pattern", "(?P<patient>P)")[2]


@pytest.mark.parametrize(
    ("threshold", "score", "call"),
    [(0.7, 0.6275, "normal"), (0.6, 0.6275, "blast-like"), (0.6275, 0.6274, "normal")],
)
def test_the_threshold_moves_the_call_and_the_score_agrees(count, threshold, score, call):
    save("a.png", 160 / 255)  # 0.62745
    _, (row,), _ = count("a.png", "--threshold", threshold, "--cells", "cells.csv")
    assert [row["score"], row["call"]] == [str(score), call] == lines("cells.csv")[1][4:]
    assert row["threshold"] == str(threshold)


@pytest.mark.parametrize("threshold", ["0", "1", "50", "nan"])
def test_a_bad_threshold_is_refused(count, cells, threshold):
    code, rows, err = count(cells[0], "--threshold", threshold)
    assert (code, rows) == (1, []) and "--threshold must" in err


def test_a_file_that_exhausts_memory_costs_only_its_row(count, monkeypatch):
    def read(file, *options, read=batch.read_picture):
        if file.name == "1.png":
            raise MemoryError
        return read(file, *options)

    monkeypatch.setattr(batch, "read_picture", read)
    for number in range(3):
        save(f"{number}.png", 0.8)
    code, rows, _ = count(".")
    assert code == 1
    assert [row["note"] or row["score"] for row in rows] == ["0.8", "out of memory", "0.8"]


def test_large_images_take_turns(count, monkeypatch):
    running, crowds = [], []

    def run(self, *inputs, run=predict.Model.run):
        running.append(1)
        answer = [run(self, *inputs) for _ in range(20)][0]
        crowds.append(len(running))
        running.pop()
        return answer

    monkeypatch.setattr(predict.Model, "run", run)
    monkeypatch.setattr(batch, "CORES", 4)
    monkeypatch.setattr(batch, "PIXELS_AT_ONCE", 1)
    for number in range(40):
        save(f"{number:02}.png", number / 255)
    scores = [round(255 * float(row["score"])) for row in count(".")[1]]
    assert scores == list(range(40)) and set(crowds) == {1}


def test_a_stopped_run_keeps_its_rows_and_the_table_before_it(count, monkeypatch):
    def stopping(*options, score_files=batch.score_files):
        yield next(score_files(*options))
        assert len(lines("unfinished-scores.csv")) == 2  # on disk already, were it killed
        raise KeyboardInterrupt

    for name in "a.png", "b.png":
        save(name, 0.8)
    count(".", "--out", "scores.csv")
    whole = lines("scores.csv")
    monkeypatch.setattr(batch, "score_files", stopping)
    code, _, err = count(".", "--out", "scores.csv", "--patients", "patients.csv")
    assert code == 130 and "unfinished-scores.csv" in err
    assert (lines("scores.csv"), lines("unfinished-scores.csv")) == (whole, whole[:2])
    assert not Path("patients.csv").exists()


@pytest.mark.parametrize("more", [[], ["--cells", "cells.csv"]])
def test_a_closed_pipe_ends_quietly_and_files_are_finished(count, capsys, monkeypatch, more):
    save("a.png", 0.8)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert count("a.png", *more) == (0, [], "")
    assert not more or len(lines("cells.csv")) == 2


def test_tables_never_share_a_file_and_may_be_compressed(count):
    save("a.png", 0.8)
    assert "of their own" in count("a.png", "--out", "a.csv", "--cells", "./a.csv")[2]
    count("a.png", "--out", "a.csv.gz")
    assert b"blast-like" in gzip.decompress(Path("a.csv.gz").read_bytes())


def test_what_is_no_white_cell_is_unsure_with_a_reason(run, tmp_path):
    rng = np.random.default_rng(0)
    pictures = {
        "blank": np.full((200, 200, 3), (250, 230, 210)),
        "grey": simulate.example("crop", True, 0)[..., 1],
        "noise": rng.integers(0, 256, (300, 300, 3)),
        "ramp": np.dstack([*np.mgrid[:256, :256], np.full((256, 256), 90)]),
        "red cells": simulate.draw(rng, [], simulate.Look(), 360).pixels,
        "sliver": rng.integers(0, 256, (1, 500, 3)),
        "tiny": rng.integers(0, 256, (2, 2, 3)),
    }
    for name, pixels in pictures.items():
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{name}.png")
    code, rows, _ = run(tmp_path, "--overlays", tmp_path / "drawn")
    assert code == 0
    assert [(row["call"], row["score"]) for row in rows] == [("unsure", "")] * len(pictures)
    assert all(row["note"] for row in rows)
    assert "blank" in rows[0]["note"] and "greyscale" in rows[1]["note"]


def test_unreadable_files_get_a_reason_and_the_rest_are_scored(run, cells):
    (cells[0].parent / "empty.jpg").touch()
    (cells[0].parent / "half.png").write_bytes(cells[0].read_bytes()[:5000])
    code, rows, err = run(cells[0].parent.parent)
    assert code == 1 and "2 of 4" in err
    assert [bool(row["score"]) for row in rows] == [True, False, False, True]
    assert [row["call"] for row in rows[1:3]] == ["unsure", "unsure"]
    assert "empty" in rows[1]["note"] and "truncated" in rows[2]["note"]


def test_the_pixel_size_is_the_options_then_the_files_then_the_models(count):
    tifffile.imwrite("a.tif", np.stack([dots(0.8)] * 2), **ome(0.125))
    save("b.tif", 0.8, dpi=(300, 300))
    _, rows, _ = count(".")
    assert [row["um_per_pixel"] for row in rows] == ["0.125", "0.25"]
    assert rows[0]["note"] == "the first of 2 images in the file"
    assert [row["um_per_pixel"] for row in count(".", "--um-per-pixel", 0.07)[1]] == ["0.07"] * 2


@pytest.mark.parametrize("size", ["0", "-1", "nan", "inf", "100"])
def test_a_bad_pixel_size_is_refused(run, cells, size):
    code, rows, err = run(cells[0], f"--um-per-pixel={size}")
    assert (code, rows) == (1, []) and "--um-per-pixel must be" in err


def test_a_missing_path_and_an_empty_folder_are_named(run, tmp_path):
    for path, cause in [(tmp_path / "absent", "no file or folder"), (tmp_path, "no images")]:
        code, _, err = run(path)
        assert code == 1 and cause in err and str(path) in err


def test_out_holds_the_table_and_names_stay_text(run, cells, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    cells[0].rename("=1+1,x.png")
    assert run("=1+1,x.png", "--out", "new/scores.csv") == (0, [], "")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "new/scores.csv").read_text("utf-8"))))
    assert [row["path"] for row in rows] == ["'=1+1,x.png"]


def test_out_never_replaces_an_image(run, cells, tmp_path):
    bare = cells[0].rename(tmp_path / "scan")
    before = bare.read_bytes(), cells[1].read_bytes()
    for out in (bare, cells[1], tmp_path):
        code, _, err = run(bare, "--out", out)
        assert code == 1 and "--out" in err
    assert (bare.read_bytes(), cells[1].read_bytes()) == before


def test_a_bad_model_is_refused_with_the_cause(run, cells, tmp_path):
    causes = {
        tmp_path / "absent.onnx": "no model file",
        cells[1]: "no model.onnx of this study",
        with_card(tmp_path / "foreign.onnx"): "no model.onnx of this study",
        with_card(tmp_path / "newer.onnx", format=predict.FORMAT + 1): "newer format",
    }
    for path, cause in causes.items():
        code, rows, err = run(cells[0], "--model", path)
        assert (code, rows) == (1, []) and cause in err


def test_a_model_trained_on_simulated_data_says_so(run, tmp_path):
    save(file := tmp_path / "a.png", 0.8)
    tables = [tmp_path / f"{name}.csv" for name in ("out", "cells", "patients")]
    options = [f"--{table.stem}={table}" for table in tables]
    for simulated in True, False:
        run(file, "--model", with_card(tmp_path / "demo.onnx", simulated=simulated), *options)
        assert ["simulated" in "".join(lines(table)[1][1:]) for table in tables] == [simulated] * 3


def test_overlays_do_not_collide_and_are_never_scored_in_turn(run, cells, tmp_path):
    folder = tmp_path / "cells"
    first = run(folder, "--overlays", folder)
    pictures = sorted(folder.glob("*.png"))
    assert [file.name for file in pictures] == ["1-cell.overlay.png", "2-cell.overlay.png"]
    assert pictures[0].read_bytes() != pictures[1].read_bytes()
    assert run(folder, "--overlays", folder) == first


def test_an_overlay_lands_on_its_box_even_past_the_edge():
    red = np.full((4, 4, 4), (255, 0, 0, 255), np.uint8)
    cell = predict.Cell(np.array([10.0, 200, 80, 120]), 0.9, red)
    answer = predict.Answer(0.9, "blast-like", "", [cell])
    picture = np.array(predict.draw(np.zeros((360, 240, 3), np.uint8), answer))
    down, across = np.nonzero((picture == (255, 0, 0)).all(axis=2))
    assert (across.min(), across.max(), down.min(), down.max()) == (0, 99, 280, 519)


def test_a_score_is_drawn_on_its_own_cell():
    clear = np.zeros((4, 4, 4), np.uint8)
    cells = [predict.Cell(np.array([360.0, y, 200, 200]), s, clear) for y, s in [(99, 0), (170, 1)]]
    answer = predict.Answer(1.0, "blast-like", "", cells)
    picture = np.array(predict.draw(np.zeros((720, 720, 3), np.uint8), answer))
    down, _ = np.nonzero((picture == (0xB3, 0x47, 0)).all(axis=2))
    assert abs(down - 170).max() < 15


def test_the_command_imports_no_heavy_library(cells):
    script = "import sys, lib.cli; lib.cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", cells[0], "--overlays", cells[1].parent]
    done = subprocess.run(command, capture_output=True, check=True, cwd=predict.RELEASED.parents[2])
    modules = set(done.stdout.splitlines()[-1].decode().split())
    assert "onnxruntime" in modules
    assert not modules & {"torch", "sklearn", "pandas", "scipy"}
