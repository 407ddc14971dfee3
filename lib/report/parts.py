"""What one notebook writes in a run: its folder of files, executed now or taken from the cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from nbformat import NotebookNode

from lib import cache
from lib.data.dataset import Dataset
from lib.data.fields import fields_beside
from lib.report import record


def code_digest(notebook: NotebookNode) -> str:
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha1(ascii(code).encode()).hexdigest()[:12]


def inputs_key(dataset: Dataset) -> str:
    """What our notebooks read besides `lib`, the parameters and the images in use."""
    fields = fields_beside(dataset.folder)
    marked = sorted(filter(Path.is_file, fields.rglob("*"))) if fields else []
    files = pd.util.hash_pandas_object(dataset.files, categorize=False)
    return cache.key(files, marked, record.installed())


def write(part: Path, notebook: NotebookNode, key: str, execute: Callable[[], None]) -> None:
    """Fill the folder `part`.

    A notebook may read any file, so it is executed every time, unless its metadata vouches that
    this very code reads only what `key` covers. An edit ends that.
    """
    part.mkdir(parents=True)
    if notebook.metadata.get("self_contained") != code_digest(notebook):
        return execute()

    def files() -> dict[Path, bytes]:
        execute()
        return {it.relative_to(part): it.read_bytes() for it in part.rglob("*") if it.is_file()}

    cells = [(cell.source, cell.metadata.get("tags")) for cell in notebook.cells]
    for name, content in cache.cached(cache.key(key, part.name, repr(cells)), files).items():
        (part / name).parent.mkdir(parents=True, exist_ok=True)
        (part / name).write_bytes(content)
