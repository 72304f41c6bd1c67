"""Entrants take turns on the same cores, each in a process of its own.

So none inherits another's allocator settings or threads, and each has its own peak memory.
"""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context

Work = Callable[[], float]
"""Does the job once, and returns how many units that was."""

_work: list[Work] = []


@dataclass(frozen=True)
class Race:
    title: str
    unit: str
    entrants: Mapping[str, Callable[[], Work]]
    """Each sets itself up, untimed. The first is the peer that ratios are taken from."""
    rounds: int = 5
    warm_up: bool = True
    count_operations: bool = False


def run(race: Race) -> None:
    """A ratio is the median over rounds."""
    print(race.title, flush=True)
    rates: dict[str, list[float]] = {name: [] for name in race.entrants}
    with ExitStack() as stack:
        pools = {}
        for name, set_up in race.entrants.items():
            pools[name] = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            pools[name].submit(_set_up, set_up, race.warm_up).result()
        for _ in range(race.rounds):
            for name, pool in pools.items():
                # The last entrant's threads spin for a while before they sleep.
                time.sleep(0.1)
                rates[name].append(pool.submit(_rate).result())
        peer = next(iter(rates.values()))
        for name, own in rates.items():
            rate = statistics.median(own)
            ratio = statistics.median(a / b for a, b in zip(own, peer, strict=True))
            pace = f"{1 / rate:8.1f} s" if race.unit == "jobs" else f"{rate:8.1f} {race.unit}/s"
            line = f"  {name:<38}{pace}  {ratio:5.2f}×  {pools[name].submit(_peak).result():.1f} GB"
            if race.count_operations and name.startswith("ctmil"):
                line += f"  {rate * pools[name].submit(_least_seconds).result():.0%} of the limit"
            print(line, flush=True)


def beside_a_busy_process(set_up: Callable[[], Work]) -> Work:
    work = set_up()

    def crowded() -> float:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                return work()
            finally:
                busy.kill()

    return crowded


def gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _set_up(set_up: Callable[[], Work], warm_up: bool) -> None:
    _work.append(set_up())
    for _ in range(2 * warm_up):
        _work[0]()


def _rate() -> float:
    started = time.perf_counter()
    return _work[0]() / (time.perf_counter() - started)


def _peak() -> float:
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return max(gigabytes(resource.getrusage(who)) for who in whose)


def _least_seconds() -> float:
    """For one unit, if its operations ran at the rate of a large matrix product.

    Taps that meet only padding are counted though kernels skip them, so patches can pass 100%.
    """
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from ctmil.config.settings import Hardware
    from ctmil.runtime.device import Runtime

    def operations_a_second(multiply, dtype) -> float:
        square, seconds = torch.ones(2048, 2048, dtype=dtype), []
        for _ in range(8):
            started = time.perf_counter()
            multiply(square, square.T)
            seconds.append(time.perf_counter() - started)
        return 2 * 2048**3 / min(seconds)

    with FlopCounterMode(display=False) as mode:
        units = _work[0]()
    dtype = Runtime.choose(Hardware()).dtype
    linear = torch.mm if dtype == torch.bfloat16 else _onednn_product
    return mode.get_total_flops() / operations_a_second(linear, dtype) / units


def _onednn_product(left, right):
    """In float32, `mm` goes to MKL, which is slow on CPUs that are not Intel's."""
    import torch

    return torch.nn.functional.linear(left.to_mkldnn(), right.T.to_mkldnn())
