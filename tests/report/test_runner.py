import hashlib
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from importlib.metadata import version

import nbformat
import psutil
import pytest
from tiny_study import TinyStudy, contents, picture, record, wait_until

from lib import cache, cli
from lib.data import download
from lib.report import document, parts, site
from lib.tables import read_csv

# Says which process it is, then waits for the test.
PAUSE = """
import os, pathlib, time
root = pathlib.Path(data).parent
(root / "draft").write_text(str(os.getpid()))
(root / "draft").replace(root / "kernel")
while not (root / "go").exists():
    time.sleep(0.05)
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    study = TinyStudy(tmp_path / "a {study} é", monkeypatch).add_images()
    study.notebook("01_first", record("first"))
    study.notebook("02_second", record("second"))
    return study


def values(tiny):
    return read_csv(tiny.out / "results.csv").set_index("experiment").value.to_dict()


def paused_kernel(tiny):
    wait_until((tiny.root / "kernel").exists)
    return psutil.Process(int((tiny.root / "kernel").read_text()))


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_run_writes_its_folder(tiny, capsys):
    tiny.notebook(
        "03_model",
        "import pathlib, sys\nprint('50%|###', file=sys.stderr)\nprint('It is in', data)",
        "(pathlib.Path(out) / 'model.onnx').write_bytes(b'weights');",
    )
    tiny.notebook("scratch", "raise ValueError")
    assert tiny.run() == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[-1] == str(tiny.out / "index.html")
    assert "50%|###" in printed.err
    assert tiny.page().count("50%|###") == 1  # in the folded code alone
    assert "It is in &lt;data&gt;" in tiny.page()
    assert values(tiny) == {"first": 0.5, "second": 0.5}
    assert len(read_csv(tiny.out / "images.csv.gz")) == 4
    assert (tiny.out / "predictions/second.csv.gz").exists()
    assert (tiny.out / "try/index.html").exists()
    facts = tiny.facts()
    assert (facts["format"], facts["complete"], facts["simulated"]) == (2, True, False)
    assert list(facts["seconds"]) == ["01_first", "02_second", "03_model"]
    assert facts["data"]["labs"]["cnmc"]["patients"] == 4
    assert facts["model_sha256"] == hashlib.sha256(b"weights").hexdigest()
    assert facts["peak_memory_mb"] > 0
    assert {"processor", "precision"} <= facts["hardware"].keys()
    pins = (tiny.out / "constraints.txt").read_text().splitlines()[1:]
    assert {f"{name}=={version(name)}" for name in ("papermill", "python-dateutil")} <= set(pins)
    assert all(re.fullmatch(r"[\w-]+==[\w.]+", pin) for pin in pins)
    assert not [pin for pin in pins if pin.startswith("ruff=")]
    assert tiny.root.parent.name not in json.dumps(facts) + tiny.page()


def test_only_a_notebook_that_vouches_for_its_code_is_spared_a_rerun(tiny):
    log, file = tiny.root / "log", tiny.root / "notebooks/01_first.ipynb"
    opened = f"open({str(log)!r}, 'a')"
    tiny.notebook("01_first", f"{opened}.write('1');", record("first"))
    tiny.notebook("02_second", f"{opened}.write('2');")
    notebook = nbformat.read(file, 4)
    notebook.metadata.self_contained = parts.code_digest(notebook)
    nbformat.write(notebook, file)

    def executed(*arguments):
        log.write_text("")
        assert tiny.run(*arguments) == 0 and values(tiny) == {"first": 0.5}
        return log.read_text()

    assert [executed(), executed()] == ["12", "2"]
    assert executed("--only", "01") == ""
    log.write_text("")
    another_process = tiny.start("--only", "01")
    another_process.communicate(timeout=120)
    assert (another_process.returncode, log.read_text()) == (0, "")
    (tiny.data / "cnmc/fold_0/all/UID_9_1_1_all.png").write_text("damaged, so only listed")
    assert executed("--only", "01") == "1"
    assert executed("--params", tiny.params("seed: 1")) == "12"
    notebook.cells[-1].source += "\nedited = True"
    nbformat.write(notebook, file)
    assert [executed(), executed()] == ["12", "12"]


def test_a_skipped_notebook_keeps_its_outputs_and_the_run_goes_on(tiny, capsys):
    skip = "from lib.errors import Skipped\nprint('So', 'far')\nraise Skipped('It needs <b>.')"
    tiny.notebook("01_first", "left = 1", record("first"), skip, "print('too late')")
    tiny.notebook("02_second", "assert 'left' not in globals()", record("second"))
    assert tiny.run() == 0
    assert "Ended early. It needs <b>." in capsys.readouterr().out
    assert values(tiny) == {"first": 0.5, "second": 0.5}
    assert tiny.facts()["skipped"] == ["01_first"]
    assert "So far" in tiny.page() and "too late" not in tiny.page()
    assert "This section ends here.</strong> It needs &lt;b&gt;." in tiny.page()


def test_notebooks_share_no_names_and_no_lib(tiny):
    tiny.notebook("01_first", "import lib.errors, os\nlib.errors.left = left = 1\nos.chdir(out)")
    tiny.notebook(
        "02_second",
        "import lib.errors, os",
        "assert 'left' not in [*globals(), *dir(lib.errors)]",
        f"assert os.getcwd() == {os.getcwd()!r}",  # noqa: PTH109
    )
    assert tiny.run() == 0


def test_another_environments_kernel_is_not_used(tiny, monkeypatch):
    spec = tiny.root / "jupyter/kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["no-such-python"], "display_name": "x", "language": "R"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tiny.root / "jupyter"))
    tiny.notebook("01_first", f"import sys\nassert sys.executable == {sys.executable!r}")
    assert tiny.run() == 0


@pytest.mark.parametrize(
    "cell",
    [
        {"tags": []},
        {"parameters": "params = None\ndata = None\noutput = None"},
        {"parameters": "params = data = out = None\nstudy = Study(params, data, out)"},
    ],
)
def test_a_notebook_that_would_ignore_its_parameters_is_refused(tiny, capsys, cell):
    tiny.notebook("03_copy", **cell)
    assert tiny.run() == 1
    assert "03_copy.ipynb needs a cell tagged `parameters`" in capsys.readouterr().err
    assert not tiny.out.exists()


def test_a_copied_notebook_joins_without_replacing_the_original(tiny):
    tiny.notebook("02_second", record("first", 0.6, model="selected"))
    again = "(folder / 'predictions/first.csv.gz').copy(folder / 'predictions/first_seed1.csv.gz');"
    tiny.notebook("01_first", record("first"), again)
    tiny.notebook("09_copy", record("first", 0.9), again)
    assert tiny.run() == 0
    results = read_csv(tiny.out / "results.csv")
    assert results.experiment.tolist() == ["first", "first", "first_09_copy"]
    assert read_csv(tiny.out / "experiments.csv").experiment.tolist() == ["first", "first_09_copy"]
    assert read_csv(tiny.out / "predictions/first.csv.gz").score.tolist() == [0.5, 0.6]
    assert read_csv(tiny.out / "predictions/first_09_copy.csv.gz").score.tolist() == [0.9]
    assert read_csv(tiny.out / "predictions/first_seed1.csv.gz").score.tolist() == [0.5]
    assert read_csv(tiny.out / "predictions/first_09_copy_seed1.csv.gz").score.tolist() == [0.9]


def test_failures_are_brief_and_leave_the_last_good_run(tiny, capsys, monkeypatch):
    assert tiny.run() == 0
    good = contents(tiny.out)
    tiny.notebook("01_first", record("first", 0.9))

    def fails(cause, *arguments):
        capsys.readouterr()
        assert tiny.run(*arguments) == 1
        message = capsys.readouterr().err
        assert cause in message
        assert len(message.partition("error: ")[2].splitlines()) in (1, 2)
        assert "Traceback" not in message
        assert contents(tiny.out) == good
        assert not [
            child for child in psutil.Process().children() if "ipykernel" in str(child.cmdline())
        ]

    fails("sede: unknown key", "--params", tiny.params("sede: 1"))
    fails("seed", "--params", tiny.params("seed: many"))
    fails("nowhere", "--data", tiny.root / "nowhere")
    fails("--only 7 is none of the notebooks", "--only", "7")
    fails("Only --publish", "--out", tiny.published)
    for source, cause in {
        "1 / 0": "02_second, cell 3: ZeroDivisionError",
        "from lib.errors import StudyError\nraise StudyError('It leaks.')": "02_second: It leaks.",
        "raise SystemExit": "02_second exited before its last cell",
        "import os\nos._exit(9)": "the kernel died",
    }.items():
        tiny.notebook("02_second", source)
        fails(cause)
    assert "1 / 0" in (tiny.out / ".study/traceback.txt").read_text()

    def full(folder):
        raise OSError(28, "No space left on device")

    tiny.notebook("02_second", record("second"))
    monkeypatch.setattr(site, "build_site", full)
    fails("No space left on device")
    tiny.notebook("01_first", "open(params, 'w').write('seed: 2')")
    fails("edited during the run", "--params", tiny.params("seed: 1"))


def test_a_damaged_cache_is_named(tiny, capsys, monkeypatch):
    (tiny.root / "cache/store").mkdir(parents=True)
    (tiny.root / "cache/store/cache.db").write_text("not a database" * 100)
    monkeypatch.setenv("LEUKEMIA_CACHE", str(tiny.root / "cache"))
    assert tiny.run() == 1
    assert f"safe to delete {tiny.root / 'cache'}" in capsys.readouterr().err


def test_a_users_file_stops_the_run_before_any_notebook(tiny, capsys):
    tiny.out.mkdir()
    (tiny.out / "results.csv").write_text("mine")
    assert tiny.run() == 1
    assert "01_first" not in capsys.readouterr().out
    assert list(contents(tiny.out).values()) == [b"mine"]


def test_only_keeps_results_of_the_same_data_settings_and_code(tiny, capsys, monkeypatch):
    assert tiny.run("--only", "2") == 0
    assert values(tiny) == {"second": 0.5}
    assert "Part of the study" in tiny.page()
    assert tiny.run("--only", "01") == 0
    assert values(tiny) == {"first": 0.5, "second": 0.5}
    assert "Part of the study" not in tiny.page()
    good = contents(tiny.out)

    assert tiny.run("--only", "01", "--params", tiny.params("seed: 1", "default")) == 1
    with monkeypatch.context() as patch:
        edited = tiny.root / "lib"
        shutil.copytree(cache.LIB, edited, ignore=shutil.ignore_patterns("released", "web"))
        (edited / "extra.py").write_text("changed = True")
        patch.setattr(cache, "LIB", edited)
        assert tiny.run("--only", "01") == 1
    picture(tiny.data / "cnmc/fold_0/all/UID_0_1_1_all.png", 99)
    assert tiny.run("--only", "01") == 1
    assert capsys.readouterr().err.count("holds 02_second from other data, parameters or code") == 3
    assert contents(tiny.out) == good


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_a_stopped_run_leaves_no_kernel_and_resumes(tiny, name):
    assert tiny.run() == 0
    good = contents(tiny.out)
    fit = f"from lib import cache\nimport random\nvalue = cache.cached({name!r}, random.random)"
    tiny.notebook("01_first", fit, "open(data + '/../fits', 'a').write(f'{value} ');")
    tiny.notebook("02_second", PAUSE, record("second", 0.9))
    process = tiny.start()
    kernel = paused_kernel(tiny)
    process.send_signal(getattr(signal, name))
    errors = process.communicate(timeout=120)[1]
    if name == "SIGINT":
        assert (process.returncode, errors.strip()) == (130, "Interrupted.")
    wait_until(lambda: is_gone(kernel))
    assert contents(tiny.out) == good

    (tiny.root / "go").touch()
    assert tiny.run() == 0
    assert values(tiny) == {"second": 0.9}
    before, after = (tiny.root / "fits").read_text().split()
    assert before == after
    assert not list((tiny.out / ".study").glob("stage*"))


def test_a_second_run_waits_for_the_first(tiny):
    seeded = "from lib.params import load_params\nprint('seed is', load_params(params).seed)"
    tiny.notebook("01_first", seeded, PAUSE)
    tiny.notebook("02_second", seeded)
    first = tiny.start("--params", tiny.params("seed: 1", "one"))
    try:
        paused_kernel(tiny)
        second = tiny.start("--params", tiny.params("seed: 2", "two"))
        assert "Waiting for another run" in second.stderr.readline()
    finally:
        (tiny.root / "go").touch()
    for process in (first, second):
        process.communicate(timeout=180)
        assert process.returncode == 0
    assert (tiny.facts()["seed"], tiny.page().count("seed is 2")) == (2, 2)
    assert "seed is 1" not in tiny.page()


def test_a_simulated_run_says_so_and_names_the_real_command(tiny, capsys):
    (tiny.data / "SIMULATED").touch()
    assert cli.main(["run", "--data", str(tiny.data)]) == 0
    *_, hint, path = capsys.readouterr().out.splitlines()
    assert "run --download" in hint
    assert path == str(tiny.root / "reports/demo/index.html")
    assert "<strong>Simulated data.</strong>" in tiny.page(tiny.root / "reports/demo")


def test_a_rerun_on_the_published_images_has_its_own_folder(tiny):
    params = tiny.params("seed: 0", "published")
    assert cli.main(["run", "--data", str(tiny.data), "--params", str(params)]) == 0
    assert [path.name for path in (tiny.root / "reports").iterdir()] == ["published-rerun"]


def test_download_fills_the_data_folder_that_the_run_then_uses(tiny, monkeypatch):
    monkeypatch.setattr(download, "download", tiny.data.rename)
    assert cli.main(["run", "--download", "--out", str(tiny.out)]) == 0
    assert (document.home() / "data/cnmc").is_dir()
    assert tiny.facts()["data"]["labs"]["cnmc"]["images"] == 4


def test_audit_runs_two_notebooks_on_the_users_labs_alone(tiny, monkeypatch, capsys):
    monkeypatch.setenv("LEUKEMIA_DATA", str(tiny.data))
    picture(tiny.root / "ward/ill/a.png", 10)
    picture(tiny.root / "ward/well/b.png", 11)
    lab = "{name: ward, folder: ward, patient_ids: no, leukemic: [ill], normal: [well], kind: crop}"
    tiny.notebook("02_second", "assert data == 'none'")
    tiny.notebook("03_third", "raise ValueError")
    assert cli.main(["audit", "--params", str(tiny.params(f"labs: [{lab}]"))]) == 0
    facts = tiny.facts(tiny.root / "reports/mine-audit")
    assert (list(facts["data"]["labs"]), facts["notebooks"]) == (
        ["ward"],
        ["01_first", "02_second"],
    )
    tiny.notebook("01_first", f"assert data == {str(tiny.data)!r}")
    beside = ["--params", str(tiny.root / "mine.yaml"), "--data", str(tiny.data)]
    assert cli.main(["audit", *beside]) == 0
    assert list(tiny.facts(tiny.root / "reports/mine-audit")["data"]["labs"]) == ["cnmc", "ward"]
    assert cli.main(["audit", "--params", "quick"]) == 1
    assert "no `labs:`" in capsys.readouterr().err
