import os
import subprocess
import sys

import pytest
import torch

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


@parallel
def number_cells(thread, threads, tables, scale):
    (cells,), first = tables
    for row in range(*partition(thread, threads, len(cells))):
        for column in range(cells.shape[1]):
            cells[row, column] = scale * (first + row * cells.shape[1] + column)


def test_each_type_and_layout_gets_its_own_loop_on_several_threads():
    before, wanted = torch.get_num_threads(), (torch.arange(15).view(5, 3) + 1) / 2
    layouts = torch.zeros(5, 3), torch.zeros(5, 3).double(), torch.zeros(3, 5).T, torch.zeros(10, 6)[::2, ::2]
    torch.set_num_threads(2)
    try:
        for cells in layouts:
            number_cells(((cells,), 1), 0.5)
            assert cells.tolist() == wanted.tolist()
    finally:
        torch.set_num_threads(before)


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
