import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, numba.core.caching, torch
from kgzoo.ops import Adjacency, edge_dot

numba.core.caching.CacheImpl._locator_classes = []  # As where no cache folder is writable.
torch.set_num_threads(3)
edges, _ = Adjacency.sort(*torch.randint(9, (2, 20_000)), 9, 9)
x = torch.ones(9, 64)
print(edge_dot(edges, x, x).unique().item(), torch.get_num_threads())
if os.fork() == 0:
    os._exit(int(edge_dot(edges, x, x).numpy().max()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kernel_keeps_the_thread_count_and_runs_after_a_fork_and_without_a_cache():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["64.0", "3", "64"], done.stderr


THREADS_SCRIPT = """
import torch
from concurrent.futures import ThreadPoolExecutor
from kgzoo.ops import Adjacency, edge_dot

edges, _ = Adjacency.sort(*torch.randint(9, (2, 200_000)), 9, 9)
x = torch.ones(9, 64)

def error(_):
    torch.set_num_threads(2)
    return float((edge_dot(edges, x, x) - 64).abs().max())

with ThreadPoolExecutor(4) as pool:
    print(max(pool.map(error, range(40))) < 1e-5)
"""


def test_threads_may_call_kernels_at_once_without_openmp():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", THREADS_SCRIPT], capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["True"], done.stderr
