"""Run the numbered notebooks in order, and gather what they write into one folder."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache as once
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd

from lib import cache, exports, study
from lib.data.dataset import IDENTITY, load_dataset
from lib.errors import StudyError
from lib.params import Params, load_params, resource
from lib.report import claims, document, kernel, output, parts, record, site
from lib.report import publish as publishing
from lib.report.document import EXECUTED, PARTS, read_table
from lib.tables import read_csv, write_csv

SEED_FILE = re.compile(r"(.+?)((?:_seed\d+)?\.csv\.gz)")  # the experiment, and the ending


def run(
    params: str | None = None,
    data: str | None = None,
    out: Path | None = None,
    only: Sequence[str] | None = None,
    publish: bool = False,
    download: bool = False,
    audit: bool = False,
) -> None:
    """Run the study. Whatever goes wrong, the last good run stays in `out`.

    In an `audit`, the public labs are in the first notebook only.
    """
    notebooks = sorted(resource("notebooks").glob("[0-9][0-9]_*.ipynb"))
    chosen = {path.stem: kernel.read(path) for path in _choose(notebooks, only)}
    if download:
        from lib.data.download import download as fetch

        load_params(params or "default")  # a typo should not wait for gigabytes
        data = data or str(document.home() / "data")
        fetch(Path(data).expanduser())
    settings, folder, simulated = study.resolve(params, data)
    source = params or settings.name
    default = "published-rerun" if settings.name == "published" else settings.name
    out = (out or document.home() / "reports" / (default + "-audit" * audit)).expanduser().resolve()
    if out.is_relative_to(document.published().resolve()):
        raise StudyError("A run holds private files. Only --publish writes to reports/published.")
    where = "simulated data" if simulated else folder or "your own labs"
    print(f"Profile {settings.name}, on {where}", flush=True)

    with output.hold(out) as stage:
        output.check_free(out, [*publishing.FILES, "model.onnx"])
        facts, read = _take_stock(settings, folder, simulated, stage)
        key = _key(settings, facts["data"]["fingerprint"], audit)
        kept = [path.stem for path in notebooks if path.stem not in chosen]
        names = sorted([*chosen, *_keep(kept, key, out, stage)])
        facts |= {"notebooks": names, "complete": len(names) == len(notebooks)}
        if publish:
            publishing.check(facts)
        with ExitStack() as stack:
            python = once(lambda: stack.enter_context(kernel.start()))

            def execute(name: str, labs: Path | None) -> None:
                part, log = stage / PARTS / name, out / output.WORK / "traceback.txt"
                given = {"params": source, "data": str(labs or "none"), "out": str(part)}
                notebook = kernel.execute(python(), name, chosen[name], given, log)
                notebook.metadata.key = key
                nbformat.write(notebook, part / EXECUTED)

            for count, (name, notebook) in enumerate(chosen.items(), 1):
                print(f"[{count}/{len(chosen)}] {name}", flush=True)
                if load_params(source) != settings:
                    raise StudyError(f"{source} was edited during the run. Run again.")
                labs = None if audit and count > 1 else folder
                parts.write(
                    stage / PARTS / name, notebook, key + read, partial(execute, name, labs)
                )
                if reason := _metadata(stage, name)["skipped"]:
                    print(f"Ended early. {reason}", flush=True)
        _gather([stage / PARTS / name for name in names], stage)
        ran = {name: _metadata(stage, name) for name in names}
        facts["skipped"] = [name for name in names if ran[name]["skipped"]]
        record.write(stage, facts, {name: ran[name]["cost"] for name in names})
        hidden = _local_paths(settings, folder, out)
        (stage / "index.html").write_text(document.render(stage, hidden), encoding="utf-8")
        missing = site.build_site(stage / "try")
        if missing:
            document.write_signpost(stage)
        output.commit(stage, out)
        # Compared before the published run is replaced.
        differences = _beside_the_published(settings, out) if facts["complete"] else []
        if publish:
            print(f"Published to {publishing.publish(out, hidden)}")
    if missing:
        print(missing)
    for line in differences:
        print(line)
    if simulated:
        print("Simulated data. For the real study: leukemia-study run --download (or --data DIR)")
    print(out / "index.html")


def audit(params: str, data: str | None = None, out: Path | None = None) -> None:
    """The audit and the leakage demonstration of a user's labs; `data` is searched for copies."""
    if not load_params(params).labs:
        raise StudyError(f"{params} has no `labs:` to audit. See docs/own-lab.md.")
    run(params, data or "none", out, only=["01", "02"], audit=True)


def _beside_the_published(settings: Params, out: Path) -> list[str]:
    """What a rerun of the published profile finds otherwise than the run whose images it took."""
    if settings.name != "published" or not settings.only_images:
        return []
    tables = (read_table(folder, "results") for folder in (out, settings.only_images.parent))
    if lines := claims.differences(*tables):
        return ["Beside the published run, these differ:", *(f"- {line}" for line in lines)]
    return ["Beside the published run, no verdict or finding differs."]


def _choose(notebooks: list[Path], only: Sequence[str] | None) -> list[Path]:
    chosen = set() if only else set(notebooks)
    for wanted in only or []:
        found = {path for path in notebooks if wanted.zfill(2) in (path.name[:2], path.stem)}
        if not found:
            known = ", ".join(path.stem for path in notebooks)
            raise StudyError(f"--only {wanted} is none of the notebooks: {known}")
        chosen |= found
    return sorted(chosen)


def _take_stock(
    settings: Params, folder: Path | None, simulated: bool, stage: Path
) -> tuple[dict, str]:
    """The images' counts and key. The data set is released on return: the kernel has its own."""
    with kernel.watch_memory() as memory:
        dataset = load_dataset(folder, settings)
    write_csv(dataset.images[[*IDENTITY, "group"]], stage / "images.csv.gz")
    facts = record.describe(settings, dataset, simulated) | {"peak_memory_mb": max(memory) >> 20}
    return facts, parts.inputs_key(dataset)


def _key(settings: Params, fingerprint: str, audit: bool) -> str:
    """Equal for two runs only if their notebooks may stand in one report."""
    return cache.key(fingerprint, settings.model_dump_json(), audit, cache.code_key())


def _metadata(folder: Path, name: str) -> dict:
    return json.loads((folder / PARTS / name / EXECUTED).read_bytes())["metadata"]


def _keep(names: list[str], key: str, out: Path, stage: Path) -> list[str]:
    """Carry over those of these notebooks that an earlier run left in `out`."""
    names = [name for name in names if (out / PARTS / name / EXECUTED).exists()]
    for name in names:
        if _metadata(out, name)["key"] != key:
            raise StudyError(
                f"{out} holds {name} from other data, parameters or code. "
                "Run without --only, or choose another --out."
            )
        shutil.copytree(out / PARTS / name, stage / PARTS / name)
    return names


def _gather(folders: list[Path], stage: Path) -> None:
    """Join the notebooks' files. Several may add models to one experiment.

    A model that is already there, as with a copied notebook, goes to `<experiment>_<notebook>`.
    """
    results, marks = [], []
    (stage / "predictions").mkdir()
    for part in folders:
        rows, shared = read_table(part, "results"), read_table(part, "experiments")
        for file in sorted(part.glob("predictions/*.csv.gz")):
            _, name, ending, _ = SEED_FILE.split(file.name)
            target = stage / "predictions" / file.name
            if not target.exists():
                shutil.copyfile(file, target)
                continue
            old, new = read_csv(target), read_csv(file)
            again = new.model.isin(old.model)
            write_csv(pd.concat([old, new[~again]]), target)
            if again.any():
                other = f"{name}_{part.name}"
                write_csv(new[again], target.with_name(other + ending))
                rows.loc[(rows.experiment == name) & rows.model.isin(old.model), "experiment"] = (
                    other
                )
                shared = shared.replace({"experiment": {name: other}})
        results.append(rows)
        marks.append(shared)
        for path in part.iterdir():
            if path.is_file() and path.name not in {*publishing.FILES, EXECUTED}:
                shutil.copyfile(path, stage / path.name)
        for path in (path for name in exports.FOLDERS for path in (part / name).rglob("*.*")):
            (place := stage / path.parent.relative_to(part)).mkdir(parents=True, exist_ok=True)
            path.copy(place / f"{part.name}_{path.name}")
    counts = dict.fromkeys(["images", "patients", "seeds"], "Int64")
    write_csv(pd.concat(results).astype(counts), stage / "results.csv")
    write_csv(pd.concat(marks).drop_duplicates(), stage / "experiments.csv")


def _local_paths(settings: Params, folder: Path | None, out: Path) -> dict[str, str]:
    """What the report shows in place of this machine's folders."""
    paths = {Path.home(): "~", Path.cwd(): ".", cache.LIB.parent: ".", cache.folder(): "<cache>"}
    paths |= {out: "<out>"} | ({folder: "<data>"} if folder else {})
    paths |= {
        path: f"<{lab.name}>" for lab in settings.labs for path in (lab.folder, lab.sheet) if path
    }
    return {str(path.absolute()): label for path, label in paths.items()}
