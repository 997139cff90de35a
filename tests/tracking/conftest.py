import os

import pytest


@pytest.fixture(scope="module")
def own_wandb(tmp_path_factory):
    """Keeps W&B away from the settings, login and folders of whoever runs the tests."""
    import wandb

    home = tmp_path_factory.mktemp("wandb-home")
    with pytest.MonkeyPatch.context() as patch:
        # First, or the address of an earlier test's service would be put back after that service has ended.
        wandb.teardown()
        for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
            patch.delenv(name)
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        yield
        wandb.teardown()
