import os
import subprocess
import sys

import pytest
import torch
from numba.core import event

from kgzoo.ops.cpu import launch
from kgzoo.ops.cpu.launch import parallel, partition


@parallel
def count_visits(thread, threads, visits, failing):
    if thread == failing:
        raise MemoryError
    for row in range(*partition(thread, threads, len(visits))):
        visits[row] += 1


def test_each_row_is_visited_once_and_an_error_on_any_thread_is_raised():
    before, visits = torch.get_num_threads(), torch.zeros(11)
    torch.set_num_threads(3)
    try:
        count_visits(visits, -1)
        assert visits.tolist() == [1] * 11
        with pytest.raises(MemoryError):
            count_visits(visits, 2)
    finally:
        torch.set_num_threads(before)


def test_each_type_is_compiled_before_the_threads_start(monkeypatch):
    compilations = []

    def start(work, threads):
        with event.install_recorder("numba:compiler_lock") as recorder:
            for thread in range(threads):
                work(thread)
        compilations.extend(recorder.buffer)

    monkeypatch.setattr(launch, "_run_on_threads", start)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for visits in (torch.zeros(5), torch.zeros(5, dtype=torch.float64), torch.zeros(10)[::2]):
        count_visits(visits, -1)
        assert (visits.tolist(), compilations) == ([1] * 5, [])


SCRIPT = """
import os, numba.core.caching, torch
from kgzoo.ops.complex import cubed_moduli

numba.core.caching.CacheImpl._locator_classes = []  # As where no cache folder is writable.
torch.set_num_threads(3)
x = torch.eye(2)[:1].repeat_interleave(64, 1).repeat(20_000, 1)  # 64 numbers of modulus 1 a row
print(cubed_moduli(x).unique().item(), torch.get_num_threads())
if os.fork() == 0:
    os._exit(int(cubed_moduli(x).numpy().max()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kernel_keeps_the_thread_count_and_runs_after_a_fork_and_without_a_cache():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["64.0", "3", "64"], done.stderr


THREADS_SCRIPT = """
import torch
from concurrent.futures import ThreadPoolExecutor
from kgzoo.ops.complex import cubed_moduli

x = torch.eye(2)[:1].repeat_interleave(64, 1).repeat(20_000, 1)  # 64 numbers of modulus 1 a row

def error(_):
    torch.set_num_threads(2)
    return float((cubed_moduli(x) - 64).abs().max())

with ThreadPoolExecutor(4) as pool:
    print(max(pool.map(error, range(40))) < 1e-5)
"""


def test_threads_may_call_kernels_at_once_without_openmp():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", THREADS_SCRIPT], capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["True"], done.stderr
