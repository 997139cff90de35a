import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys, kgzoo

def faults():
    bytearray(2**26)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(2**26)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before > 10

with kgzoo.keep_freed_memory():
    with kgzoo.keep_freed_memory():
        pass
    print(faults())
print(faults(), "torch" in sys.modules)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_until_the_outermost_block_ends():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True", "False"], done.stderr
