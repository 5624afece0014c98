"""What the numba kernels of the CPU share."""

import numba
import numpy as np
import torch
from numba import njit
from torch import Tensor


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    """The tensors' memory, for a kernel that is to use as many threads as torch does."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # the two may share one OpenMP runtime
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@njit(inline="always")
def neighbours(coordinate: float, size: int) -> tuple[int, int, float, float, np.float32, np.float32]:
    """The two pixels around a coordinate in [0, 1], their weights, and 1 or 0 for whether each is inside."""
    position = coordinate * np.float32(size) - np.float32(0.5)
    position = min(position, np.float32(size + 1)) if position > np.float32(-2) else np.float32(-2)  # NaN too
    floor = np.floor(position)
    low = int(floor)
    fraction = position - floor
    has_low = np.float32((low >= 0) & (low < size))
    has_high = np.float32((low >= -1) & (low < size - 1))
    first = min(max(low, 0), size - 1)
    second = min(max(low + 1, 0), size - 1)
    return first, second, (np.float32(1) - fraction) * has_low, fraction * has_high, has_low, has_high
