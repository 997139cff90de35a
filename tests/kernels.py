"""Making sure that a test of a kernel reaches it, which small data would not."""

from contextlib import contextmanager

import torch

from kgzoo.ops import dispatch


@contextmanager
def reaching(*names):
    """Turn all kernels on at any size, and fail unless the named ones run. Yields the names of all that do."""
    with dispatch.forced(), dispatch.recording() as ran:
        yield ran
    assert ran >= set(names), f"{sorted(set(names) - ran)} did not run"


@contextmanager
def kernel_or_torch(name, use_kernel):
    """For a test with both sides as parameters: the named kernel must run, or it is switched off."""
    with reaching(name) if use_kernel else dispatch.disabled(name):
        yield


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
