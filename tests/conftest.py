import os
from pathlib import Path

import pytest

from lib.demo import write_dataset

REAL_DATA = os.environ.get("LEUKEMIA_DATA")
REAL_DATA = REAL_DATA and Path(REAL_DATA).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """An empty cache, and no real data unless a test asks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEUKEMIA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("LEUKEMIA_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("set LEUKEMIA_DATA to a folder of real images")
    return REAL_DATA


@pytest.fixture(scope="session")
def simulated_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    write_dataset(folder)
    return folder
