"""run.json: what a run was given, what it ran on and what it cost. It holds no local path."""

import hashlib
import json
import platform
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

import joblib
import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from lib.cache import LIBRARIES
from lib.data.dataset import Dataset
from lib.errors import StudyError
from lib.params import Params, resource

FORMAT = 2
MORE_LIBRARIES = ("pandas", "torchvision", "grad-cam", "matplotlib", "papermill", "nbconvert")


def describe(settings: Params, dataset: Dataset, simulated: bool) -> dict:
    """The part of the record that is known before any notebook runs."""
    parameters = settings.model_dump(mode="json")
    parameters["only_images"] = bool(settings.only_images)
    # The other keys of a user's lab may spell out file names.
    shown = {"name", "kind", "um_per_pixel", "role"}
    parameters["labs"] = [lab.model_dump(include=shown) for lab in settings.labs]
    labs = {}
    for lab, files in dataset.files[dataset.files.variant != "segmented"].groupby("lab"):
        used = dataset.images[(dataset.images.lab == lab) & (dataset.images.variant != "segmented")]
        labs[lab] = {
            "files": len(files),
            "images": len(used),
            "patients": used.patient[used.patient != ""].nunique(),
            "groups": used.group.nunique(),
            "formats": sorted({path.rpartition(".")[2].lower() for path in files.path}),
        }
    return {
        "format": FORMAT,
        "version": _project()["version"],
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "profile": settings.name,
        "simulated": simulated,
        "seed": settings.seed,
        "parameters": parameters,
        "data": {"fingerprint": dataset.fingerprint, "labs": labs},
    }


def write(folder: Path, facts: dict, costs: dict[str, dict]) -> None:
    """Complete the record with each notebook's cost. Write it, and the libraries' versions."""
    trained_on = dict.fromkeys(["processor", "device", "gpu", "precision"])
    for cost in costs.values():
        trained_on |= cost["hardware"]
    model = folder / "model.onnx"
    libraries = {name: version(name) for name in sorted({*LIBRARIES, *MORE_LIBRARIES})}
    system = f"{platform.system()} {platform.machine()}"
    record = facts | {
        "versions": {"python": platform.python_version(), **libraries},
        "hardware": {
            "system": system,
            "cores": joblib.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            **trained_on,
        },
        "seconds": {name: cost["seconds"] for name, cost in costs.items()},
        "peak_memory_mb": max(cost["peak_memory_mb"] for cost in [facts, *costs.values()]),
        "model_sha256": hashlib.sha256(model.read_bytes()).hexdigest() if model.exists() else None,
    }
    (folder / "run.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    pins = [f"{name}=={number}" for name, number in installed().items()]
    lines = [f"# Python {platform.python_version()}, {system}", *pins]
    (folder / "constraints.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def read(folder: Path) -> dict:
    """The record in a run's folder; empty if there is none."""
    path = folder / "run.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise StudyError(f"{path} is damaged: {error}") from error


def _project() -> dict:
    """The study's version and dependencies. A checkout's may be newer than its installation's."""
    if (file := resource("pyproject.toml")).exists():
        return tomllib.loads(file.read_text(encoding="utf-8"))["project"]
    wheel = distribution("leukemia-study")
    return {"version": wheel.version, "dependencies": wheel.requires}


def installed() -> dict[str, str]:
    """The version of each library that the study needs, directly or not, and of no other."""
    found: dict[str, str] = {}
    needs = [(text, "") for text in _project()["dependencies"]]  # each with the extra that asks
    for text, extra in needs:
        need = Requirement(text)
        if not need.marker or need.marker.evaluate({"extra": extra}):
            with suppress(PackageNotFoundError):
                library = distribution(need.name)
                found[canonicalize_name(need.name)] = Version(library.version).public
                more = {(each, x) for each in library.requires or [] for x in ["", *need.extras]}
                needs += more.difference(needs)
    return dict(sorted(found.items()))  # it is part of a cache key, and a set has no fixed order
