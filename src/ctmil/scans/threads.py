"""Decoding on several cores. The codecs and NumPy release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ctmil.errors import MachineError

_MAX_THREADS = 8


def map_indices[T](work: Callable[[int], T], count: int) -> list[T]:
    """`work(0)` to `work(count - 1)`, in order. The first failure by index is raised."""
    threads = min(os.process_cpu_count() or 1, _MAX_THREADS, count // 4)
    if threads < 2:
        return [work(index) for index in range(count)]
    # One task per thread: a future for each slice costs as much as copying the slice.
    spans = [range(count * i // threads, count * (i + 1) // threads) for i in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        try:
            parts = pool.map(lambda span: [work(index) for index in span], spans)
        except RuntimeError:
            raise MachineError(
                "This machine could not start another thread, most likely for lack of memory. "
                "Close other programs or raise the job's limits, and run the command again."
            ) from None
        return [result for part in parts for result in part]
