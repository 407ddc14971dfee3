import json

import numpy as np
import pandas as pd
import papermill
import pytest
from PIL import Image

from lib.checks import audit
from lib.data.dataset import load_dataset
from lib.data.simulate import example
from lib.params import Params, load_params, resource
from lib.tables import read_csv, write_csv


def lab_of(groups, parts):
    lab = pd.DataFrame({"group": [f"lab/{each}" for each in groups], "part": parts})
    names = lab.index.astype(str)
    label = np.asarray(groups) % 2
    return lab.assign(image=names, duplicate=names, patient=lab.group, label=label, cell_type=label)


@pytest.mark.parametrize("seed", range(10))
def test_clean_split_has_no_leak_and_about_the_old_sizes(seed):
    rng = np.random.default_rng(seed)
    parts = rng.choice(["train", "val", "test", ""], 600, p=[0.6, 0.2, 0.15, 0.05])
    lab = lab_of(rng.integers(0, 80, 600), parts)
    clean = audit.clean_split(lab)
    leaks = audit.split_leaks(lab)
    assert len(leaks) and audit.split_leaks(lab.assign(part=clean.split)).empty
    assert clean.split.drop(leaks.index).tolist() == lab.part.drop(leaks.index).tolist()
    sizes = audit.split_sizes(clean)
    assert (sizes.clean - sizes.given).abs().max() <= lab.group.value_counts().max()


def test_clean_split_leaves_no_part_empty():
    lab = lab_of([0] * 10 + [2] * 10, (["train"] * 9 + ["test"]) * 2)
    assert set(audit.clean_split(lab).split) == {"train", "test"}


def test_a_sound_split_is_called_so_and_kept():
    lab = lab_of([0, 0, 1, 2], ["train", "train", "train", "test"])
    assert "shares no patient" in audit.describe_split(lab)
    assert "cannot be checked" in audit.describe_split(lab.assign(patient=""))
    assert "mirrored, turned, cropped" in audit.describe_split(lab)
    assert audit.clean_split(lab).split.tolist() == lab.part.tolist()


def test_tables_report_the_planted_tie(simulated_data):
    dataset = load_dataset(simulated_data, Params())
    assert audit.merged_ids(dataset.files).ids.tolist() == ["cnmc/H1, cnmc/H3"]
    found = audit.duplicates(dataset.files, dataset.pairs)
    assert found.loc["cnmc"].tolist() == [1, 0, 0, 1, 0, 0]
    assert not found.drop("cnmc").to_numpy().any()


def test_a_mirror_that_mixes_labs_is_seen_beside_the_whole_release(tmp_path):
    release = [f"PBC_dataset_normal_DIB/monocyte/MO_{n}.jpg" for n in range(3)]
    mirror = ["myeloblast/MYO_0001.jpg", "seg_neutrophil/NGS_0001.jpg", "monocyte/MO_1.jpg"]
    for name in [*release, *(f"archive/{each}" for each in mirror)]:
        assert audit.describe_mixtures(tmp_path) == ""
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert "Acevedo (1), LMU (2)" in audit.describe_mixtures(tmp_path)


def test_a_users_mirrored_copy_of_a_public_image_is_found(tmp_path):
    for folder in ("public", "mine/ill"):
        (tmp_path / folder).mkdir(parents=True)
    for n in range(3):
        Image.fromarray(example("crop", True, n)).save(tmp_path / f"public/MYO_000{n}.png")
        Image.fromarray(example("crop", True, 2 + n)[::-1]).save(tmp_path / f"mine/ill/{n}.jpg")
    mine = {"folder": tmp_path / "mine", "leukemic": ["ill"], "patient_ids": False}
    params = Params(labs=[{"name": "mine", "kind": "crop"} | mine])
    files = load_dataset(tmp_path / "public", params).files
    assert audit.describe_two_labs(files) == "1 of the 3 images of mine also stand in LMU."
    assert audit.in_two_labs(files).image.tolist() == ["MYO_0002", "ill/0.jpg"]


def own_lab(folder, faults):
    """Six patients of three cells, two of them for testing. Names and ids say "secret"."""
    rows = []
    for n in range(18):
        seed = 0 if faults and n == 17 else n
        Image.fromarray(example("cutout", False, seed)).save(folder / f"secret{n}.png")
        split = "test" if n >= 12 or (faults and n == 3) else "train"
        label = "ill" if n // 3 in (0, 1, 5) else "well"
        rows.append({"path": f"secret{n}.png", "label": label, "patient": f"secret-{n // 3}"})
        rows[-1]["split"] = split
    if faults:
        (folder / "secret8.png").write_bytes(b"")
    write_csv(rows, folder / "sheet.csv")
    lab = {"name": "mine", "sheet": "sheet.csv", "kind": "cutout", "patient_ids": faults}
    lab |= {"leukemic": ["ill"], "normal": ["well"]}
    (folder / "mine.yaml").write_text(json.dumps({"labs": [lab]}), encoding="utf-8")
    return folder / "mine.yaml"


def run_notebook(params, out):
    out.mkdir()
    notebook = papermill.execute_notebook(
        resource("notebooks") / "01_data_audit.ipynb",
        None,
        {"params": str(params), "data": "none", "out": str(out)},
        progress_bar=False,
    )
    outputs = [
        each for cell in notebook.cells for each in cell.get("outputs", []) if "data" in each
    ]
    public = [each for each in outputs if each.metadata["study"]["public"]]
    return (" ".join(str(each.data) for each in some) for some in (outputs, public))


def test_notebook_finds_a_users_leak_and_keeps_names_private(tmp_path):
    params = own_lab(tmp_path, faults=True)
    shown, public = run_notebook(params, tmp_path / "out")
    assert "secret8.png" in shown and tmp_path.name not in shown
    assert "secret" not in public and "6 ids make only 5 groups" in public
    leaks = read_csv(tmp_path / "out/mine_leaks.csv").set_index("image").other_part_holds
    assert leaks.value_counts().to_dict() == {
        "a duplicate": 2,
        "its patient id": 3,
        "an id merged with its own": 4,
    }
    # The clean split is itself a sheet for this lab.
    (tmp_path / "out/mine_clean_split.csv").replace(tmp_path / "sheet.csv")
    files = load_dataset(None, load_params(params)).files
    assert len(files) == 17 and set(files.part) == {"train", "test"}
    assert audit.split_leaks(files).empty


def test_notebook_on_a_faultless_lab_without_ids(tmp_path):
    _, public = run_notebook(own_lab(tmp_path, faults=False), tmp_path / "out")
    assert "No lab has patient ids" in public and "patients cannot be checked" in public
    assert not (tmp_path / "out/mine_leaks.csv").exists()


def test_merged_ids_are_counted_apart_from_those_kept_for_confirmation(simulated_images):
    files = simulated_images.query("lab == 'cnmc'").head(4).assign(problem="")
    files = files.assign(patient=[*"abcd"], group=[*"aacd"], kept_apart=[False] * 3 + [True])
    assert "4 ids make only 3 groups (later sections count the 2 " in audit.describe_ids(files)
