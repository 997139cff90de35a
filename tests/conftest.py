import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["WANDB_ERROR_REPORTING"] = "false"
# Tests run one process a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Import PyKEEN at the top of a test file: after a fit, the optimiser classes that Lightning makes break it.
    # PyKEEN makes its folders as it is imported, which may be before any fixture runs.
    home = tempfile.TemporaryDirectory(prefix="pystow-")
    config.add_cleanup(home.cleanup)
    os.environ["PYSTOW_HOME"] = os.environ["PYSTOW_CONFIG_HOME"] = home.name


@pytest.fixture(scope="session")
def real_data():
    """The folder of a real data set by name. Skips the test where KGZOO_DATA lacks it."""

    def folder(name):
        root = os.environ.get("KGZOO_DATA")
        if not root or not (Path(root) / name).is_dir():
            pytest.skip(f"{name} is not under KGZOO_DATA")
        return Path(root) / name

    return folder


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """`kgzoo.fit`, quietly, on the CPU and into a new folder."""

    def quietly(*arguments, trainer=None, **options):
        import kgzoo

        folder = {} if "resume" in options or len(arguments) > 2 else {"out": tmp_path_factory.mktemp("run")}
        options = folder | {"wandb": "disabled", "quiet": True} | options
        return kgzoo.fit(*arguments, trainer={"accelerator": "cpu"} | (trainer or {}), **options)

    return quietly
