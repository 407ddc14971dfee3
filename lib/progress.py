"""Progress bars with the time left."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

warnings.filterwarnings("ignore", "IProgress not found")  # text bars are what we want


def progress(items: Iterable[T], title: str) -> Iterable[T]:
    """A bar on standard error that shows only when the wait passes two seconds."""
    return tqdm(items, desc=title, delay=2, mininterval=1, leave=False)
