"""The real notebooks, end to end."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lib import figures, protocols, study
from lib.data.demo import write_dataset
from lib.evaluate import as_predictions, over_seeds
from lib.images import read_image
from lib.params import resource
from lib.predict import Model
from lib.report import kernel, parts
from lib.tables import read_csv

ROOT = resource("notebooks").parent
HEADLINES = {"v1_random", "v2_patient", "leave_one_lab_out"}
REBUILT = {"v2_holdout", "v3_one_lab", "v3_two_labs", "v3_augmented", "a2m_by_patient"}


def run_all(out, *arguments):
    command = [sys.executable, ROOT / "run_all.py", "--out", out, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.splitlines()[-1] == str(out / "index.html")
    return read_csv(out / "results.csv"), (out / "index.html").read_text(encoding="utf-8")


def test_the_demo_runs_every_notebook_offline(simulated_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    results, page = run_all(tmp_path, "--data", simulated_data)
    assert set(results.query("model == 'selected'").experiment) >= HEADLINES
    assert set(results.query("model == 'rebuilt'").experiment) >= REBUILT
    assert results.query("experiment == 'v3_two_labs'").lab.nunique() == 7
    assert "heat_cells" in set(results.query("experiment == 'explanations'").metric)
    assert all(
        re.match("(<b>.*?</b> )?Simulated", each) for each in re.findall("<figcaption>(.*)", page)
    )
    assert not re.search(r"\bnan\b", re.sub('"data:[^"]*"', "", page), re.IGNORECASE)
    assert Model(tmp_path / "model.onnx").card["simulated"]


def test_missing_labs_skip_their_sections(simulated_data, tmp_path):
    shutil.copytree(simulated_data / "hopkins", tmp_path / "data/hopkins")
    results, page = run_all(tmp_path / "out", "--data", tmp_path / "data", "--params", "demo")
    assert "leakage_by_patient" in set(results.query("lab == 'hopkins'").experiment)
    assert "This needs enough images from Aria" in page


def test_a_users_lab_joins_the_audit_leakage_and_cross_lab_results(simulated_data, tmp_path):
    write_dataset(tmp_path / "new", 16, 5, seed=5)
    shutil.copytree(simulated_data / "cnmc", tmp_path / "data/cnmc")
    for file in [*tmp_path.glob("data/**/*.png"), *tmp_path.glob("new/hopkins/**/*.jpg")]:
        Image.fromarray(read_image(file)).save(file, quality=95)  # drops the mark "simulated"
    rows = [
        f"{file.relative_to(tmp_path)};{'ill' if file.name[0] == 'B' else 'well'};{file.parts[-4]}"
        for file in (tmp_path / "new/hopkins").rglob("*.jpg")
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(["path;label;patient", *rows]))
    lab = "labs: [{name: mine, sheet: sheet.csv, kind: crop, leukemic: [ill], normal: [well]}]"
    (tmp_path / "mine.yaml").write_text((ROOT / "params/demo.yaml").read_text() + lab)
    options = ["--data", tmp_path / "data", "--params", tmp_path / "mine.yaml"]
    results, _ = run_all(tmp_path / "out", *options, "--only", "01", "02", "05")
    expected = {"leakage_by_patient", "v3_one_lab"}
    assert set(results.query("lab == 'mine'").experiment) >= expected


def test_leakage_shows_in_real_cells(real_data, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cnmc").symlink_to(real_data / "cnmc", target_is_directory=True)
    (tmp_path / "small.yaml").write_text("max_images: 900\nfolds: 3\nrepeats: 1\nimage_size: 64")
    options = ["--data", tmp_path / "data", "--params", tmp_path / "small.yaml", "--only", "02"]
    results, _ = run_all(tmp_path / "out", *options)
    auc = (
        results.query("metric == 'auc' and model == 'boosted trees'").set_index("experiment").value
    )
    assert auc["leakage_by_image"] > auc["leakage_by_patient"] > 0.7
    assert auc["shuffled_by_image"] > auc["shuffled_by_patient"] + 0.1
    assert not json.loads((tmp_path / "out/run.json").read_text())["simulated"]


def test_try_a_split_runs_on_its_own_defaults_and_saves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = kernel.read(ROOT / "notebooks/try_a_split.ipynb")
    with kernel.start() as python:
        done = kernel.execute(python, "try_a_split", notebook, {}, tmp_path / "log")
    outputs = [str(output.get("data")) for cell in done.cells for output in cell.get("outputs", [])]
    assert "Profile:" in outputs[0]
    assert "have their patient in training" in outputs[-1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_are_committed_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_no_cell_has_over_15_lines_or_a_needs_line(path):
    code = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not [each for each in code if len(each.splitlines()) > 15 or "# needs:" in each]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/[01]*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_vouches_for_todays_code_or_for_none(path):
    """After an edit, set the digest that this names, or delete the key."""
    notebook = nbformat.read(path, 4)
    assert notebook.metadata.get("self_contained") in (None, parts.code_digest(notebook))


@pytest.mark.parametrize(
    ("line", "maps"),
    [("model = svm.SVC()", 0), ("model = 'test_vit'; options = {'size': 32, 'passes': 64}", 1)],
)
def test_try_a_model_runs_after_a_change_of_one_line(simulated_data, monkeypatch, line, maps):
    shown, names = [], {}
    monkeypatch.setattr(study, "display", lambda content, **_: shown.append(str(content)))
    for cell in nbformat.read(ROOT / "notebooks/try_a_model.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
            names["data"] = str(simulated_data)
        if cell.source.startswith("model ="):
            exec(f"{line}; pretrained_on = ['MLL']", names)
    assert set(names["abroad"].frame.lab) == set(names["study"].labs()) - {"mll"}
    assert sum("Where your network looks" in each for each in shown) == maps


def test_paths_in_a_first_cell_start_at_the_checkout(simulated_data, monkeypatch):
    monkeypatch.chdir(ROOT / "notebooks")
    notebook = study.Study("params/demo.yaml", os.path.relpath(simulated_data, ROOT))
    assert (notebook.params.name, notebook.simulated) == ("demo", True)
    assert Path.cwd() == ROOT / "notebooks"


def test_each_further_seed_has_a_file_and_results_give_their_mean(simulated_data, tmp_path):
    (tmp_path / "two.yaml").write_text("seed: 4\nseeds: 2")
    notebook = study.Study(str(tmp_path / "two.yaml"), str(simulated_data), str(tmp_path))
    train, test = protocols.v2(notebook)

    def under(seed):
        calls = test.label if seed == 4 else 1 - test.label
        return as_predictions("network", train, test, calls, calls)

    fixed = under(4).assign(model="fixed")
    notebook.record("trial", pd.concat([over_seeds(under, notebook.seeds), fixed]))
    saved = {file.name: set(read_csv(file).model) for file in tmp_path.glob("predictions/*")}
    assert saved == {"trial.csv.gz": {"network", "fixed"}, "trial_seed5.csv.gz": {"network"}}
    results = read_csv(tmp_path / "results.csv").query("metric == 'accuracy'")
    assert results[["value", "seeds"]].to_numpy().tolist() == [[0.5, 2], [1, 1]]


def test_pictures_of_real_cells_are_never_public(simulated_data, monkeypatch):
    notebook, shown = study.Study("demo", str(simulated_data)), []
    notebook.simulated = False
    monkeypatch.setattr(
        study, "display", lambda _, raw, metadata: shown.append(metadata["study"]["public"])
    )
    picture = {"row": [np.zeros((4, 4, 3), np.uint8)]}
    notebook.show(figures.gallery(picture, "real"), "")
    notebook.show(figures.gallery(picture, "simulated", public=True), "")
    assert shown == [False, True]
