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
