import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from keras_yolo2.cli import main
from tests.support import run_process, write_blocks, write_config

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def yolo2(capfd):
    """Runs a command in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, data):
    """A small model, trained for real in another process, over an earlier file of the same name."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "weights.h5").write_bytes(b"earlier")
    done = run_process("train", "-c", write_config(folder, data, nb_epochs=5, train_times=30, batch_size=8, debug=True))
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(weights=folder / "weights.h5", run=next((folder / "runs").iterdir()), process=done)
