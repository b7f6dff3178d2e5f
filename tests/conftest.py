import importlib
import os
import sys
from dataclasses import replace
from pathlib import Path

import mlflow_process
import mlserver_process
import pytest
from hypothesis import HealthCheck, settings

from jostle import sizes
from jostle.demo import defended_classifier

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ZOO = Path(os.environ.get("JOSTLE_ZOO", Path(__file__).resolve().parents[2] / "shared" / "zoo"))

# With these smaller shards, a test needs only 129 inputs to have several.
USUAL_SIZES, sizes._CPU = sizes._CPU, replace(sizes._CPU, module_shard_inputs=128)


def _from_zoo(name):
    if not ZOO.is_dir():
        pytest.skip("needs the model zoo, which is not in the repository: set JOSTLE_ZOO to its folder")
    if str(ZOO) not in sys.path:
        sys.path.insert(0, str(ZOO))
    return importlib.import_module(name)


@pytest.fixture(scope="session")
def zoo():
    return _from_zoo("zoo")


@pytest.fixture(scope="session")
def referee():
    return _from_zoo("referee").Referee


@pytest.fixture(scope="session")
def defences():
    return _from_zoo("defences")


@pytest.fixture(scope="session")
def digits():
    """A plain 64-64-10 net, and 60 images of shape (1, 8, 8) with their labels."""
    defended, x, y = defended_classifier()
    return defended.net.requires_grad_(False), x[:60], y[:60]


@pytest.fixture(scope="session")
def mlserver(tmp_path_factory):
    if not mlserver_process.PROGRAM.exists():
        pytest.skip("needs MLServer, which `make test` installs: or set JOSTLE_MLSERVER to the program")
    with mlserver_process.serving_digits(tmp_path_factory.mktemp("mlserver")) as served:
        yield served


@pytest.fixture(scope="session")
def mlflow(tmp_path_factory):
    if not mlflow_process.PROGRAM.exists():
        pytest.skip("needs MLflow, which `make test` installs: or set JOSTLE_MLFLOW to the program")
    with mlflow_process.serving_pictures(tmp_path_factory.mktemp("mlflow")) as url:
        yield url
