"""The CPU kernels of `kgzoo.ops.tanh`. torch's tanh alone takes several times as long as any of them."""

import numpy as np
from numba import float32

from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.scalar import tanh

_USERS_A_TASK = 16


@parallel
def elementwise(thread: int, threads: int, x: np.ndarray, out: np.ndarray) -> None:
    for place in range(*partition(thread, threads, len(x))):
        out[place] = tanh(x[place])


@parallel
def dot_forward(thread: int, threads: int, z: np.ndarray, users: np.ndarray, out: np.ndarray) -> None:
    for item in range(*partition(thread, threads, z.shape[0])):
        for user in range(z.shape[1]):
            dot = float32(0)
            for column in range(z.shape[2]):
                dot += tanh(z[item, user, column]) * users[user, column]
            out[item, user] = dot


@parallel
def dot_backward(
    thread: int,
    threads: int,
    z: np.ndarray,
    users: np.ndarray,
    grad: np.ndarray,
    z_grad: np.ndarray,
    users_grad: np.ndarray,
) -> None:
    # Split by users, so that each row of their gradient is summed by one thread.
    for task in range(*partition(thread, threads, (len(users) + _USERS_A_TASK - 1) // _USERS_A_TASK)):
        for item in range(z.shape[0]):
            for user in range(task * _USERS_A_TASK, min((task + 1) * _USERS_A_TASK, len(users))):
                scale = grad[item, user]
                for column in range(z.shape[2]):
                    value = tanh(z[item, user, column])
                    z_grad[item, user, column] = scale * users[user, column] * (float32(1) - value * value)
                    users_grad[user, column] += scale * value


@parallel
def mixture_dot(
    thread: int,
    threads: int,
    powers: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
    users: np.ndarray,
    out: np.ndarray,
) -> None:
    """Every inner loop runs over the users, so it is long and has no reduction. `users` is [width, users]."""
    items, slots, width = values.shape
    count = users.shape[1]
    for item in range(*partition(thread, threads, items)):
        scale, even, odd = np.zeros(count, np.float32), np.zeros(count, np.float32), np.zeros(count, np.float32)
        # Two columns and four slots a pass keep the multipliers busy. Zeros fill the last pass.
        padded = (slots + 3) // 4 * 4
        weighted, row = np.zeros((width + 1, padded), np.float32), np.zeros(padded, np.uint64)
        for slot in range(slots):
            row[slot], weight = rows[item, slot], counts[item, slot]
            for column in range(width):
                weighted[column, slot] = weight * values[item, slot, column]
            power = powers[row[slot]]
            for user in range(count):
                scale[user] += weight * power[user]
        for user in range(count):
            scale[user] = float32(1) / scale[user]
        dot = out[item]
        for column in range(0, width, 2):
            for slot in range(0, padded, 4):
                p, q, r, s = row[slot], row[slot + 1], row[slot + 2], row[slot + 3]
                a, b, c, d = _four(weighted, column, slot)
                e, f, g, h = _four(weighted, column + 1, slot)
                for user in range(count):
                    w, x, y, z = powers[p, user], powers[q, user], powers[r, user], powers[s, user]
                    even[user] += a * w + b * x + c * y + d * z
                    odd[user] += e * w + f * x + g * y + h * z
            first, second = users[column], users[min(column + 1, width - 1)]
            for user in range(count):
                dot[user] += tanh(even[user] * scale[user]) * first[user] + tanh(odd[user] * scale[user]) * second[user]
                even[user] = odd[user] = 0


@inlined
def _four(table: np.ndarray, row: int, start: int) -> tuple[float, float, float, float]:
    return table[row, start], table[row, start + 1], table[row, start + 2], table[row, start + 3]
