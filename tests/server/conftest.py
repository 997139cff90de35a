import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.graphs import BRIEF_RANKER, family_splits, shop
from tests.models.test_pathpredictor import QUICK


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="session")
def shop_run(fit, home):
    tables = shop()
    tables["items"]["name"] = [f"<img src=x onerror=\"document.title='run'\">&{n}" for n in range(80)]
    tables = {name: rows.replace({"c5": "<script>document.title='run'</script>"}) for name, rows in tables.items()}
    return fit(None, tables, home / "shop", **BRIEF_RANKER)


@pytest.fixture(scope="session")
def graph_run(fit, home):
    return fit(None, family_splits(), home / "graph", **QUICK)


@pytest.fixture(scope="session")
def serving():
    """`kgzoo serve` in a process of its own, on a free port of loopback. Gives its address."""

    @contextmanager
    def start(path, **variables):
        command = [sys.executable, "-m", "kgzoo", "serve", str(path), "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
            try:
                found = re.fullmatch(r"Serving at (http://127\.0\.0\.1:\d+)\n", line := process.stderr.readline())
                assert found, line
                yield found[1]
            finally:
                process.terminate()
            assert process.stderr.read() == ""

    return start
