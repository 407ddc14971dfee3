import os
from pathlib import Path

import pytest

from lib.data.dataset import load_dataset
from lib.data.demo import demo_folder
from lib.params import load_params

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each worker has one core
REAL_DATA = os.environ.get("LEUKEMIA_DATA")
REAL_DATA = REAL_DATA and Path(REAL_DATA).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory, worker_id):
    """An empty cache that the workers share, and no real data unless a test asks for it."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "LEUKEMIA_CACHE", str((own if worker_id == "master" else own.parent) / "cache")
        )
        patch.delenv("LEUKEMIA_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("set LEUKEMIA_DATA to a folder of real images")
    return REAL_DATA


@pytest.fixture(scope="session")
def simulated_data(isolated):
    return demo_folder()


@pytest.fixture(scope="session")
def demo_params():
    return load_params("demo")


@pytest.fixture(scope="session")
def simulated_images(simulated_data, demo_params):
    """The demo's table of images, without Aria's twins."""
    return load_dataset(simulated_data, demo_params).images.query("variant != 'segmented'")
