"""Progress bars with the time left."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], title: str) -> Iterable[T]:
    """A bar on standard error that shows only when the wait passes two seconds."""
    return tqdm(items, desc=title, delay=2, mininterval=1, leave=False)
