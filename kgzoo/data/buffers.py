"""Bytes for Arrow's readers."""

import pyarrow as pa

_LARGEST_COPY = 2**25


def arrow_reader(content: bytes) -> pa.BufferReader:
    """Over a copy that Arrow owns. If one of its threads lets go of Python's bytes as Python exits, the process aborts.

    Large content is not copied, since the work on it outlasts those threads.
    """
    if len(content) > _LARGEST_COPY:
        return pa.BufferReader(content)
    memoryview(buffer := pa.allocate_buffer(len(content))).cast("B")[:] = content
    return pa.BufferReader(buffer)
