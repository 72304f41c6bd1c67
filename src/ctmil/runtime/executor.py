"""The executor spreads work over threads and ranks, so that other code need not know of them."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial, wraps

from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import Advance, bar, track
from ctmil.runtime.ranks import ALONE, Ranks, ranks

_worker = threading.local()


def once[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a step, such as writing results, that one process does for all. All get its result."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return ranks().on_rank_zero(partial(function, *arguments, **keywords))

    return wrapped


def agree(found: str, what: str) -> None:
    """Stops unless all the processes have found the same."""
    advice = "Keep them at one path that all the machines share."
    ranks().agree(found, f"The ranks find different {what}. {advice}")


def map_scans[Item, Read, Result](
    title: str,
    items: Sequence[Item],
    read: Callable[[Item], Read],
    compute: Callable[[Read], Result],
    *,
    ahead: int = 2,
    for_writing: bool = False,
) -> list[Result]:
    """Reads ahead in threads and computes on one item at a time, behind a progress bar.

    Results that are `for_writing` reach only the steps marked `once`. Elsewhere the list is empty.
    """
    own = ranks().shard(items)
    results = map(compute, track(prefetch(read, own, ahead), title, len(own)) if own else ())
    return ranks().all_gather(results, first_only=for_writing)


@dataclass(frozen=True)
class Executor:
    """The executor of a run decides how its networks share the cores and the ranks."""

    data_parallel: bool
    """All ranks train each member together. Otherwise whole members are dealt out to them."""
    threads: bool
    """Small networks run side by side, which keeps a CPU busier than threads in each operation."""

    @property
    def group(self) -> Ranks:
        """These ranks train one member together."""
        return ranks() if self.data_parallel else ALONE

    def map_members[Item, Result](
        self, fit: Callable[[Item, Advance], Result], items: Sequence[Item]
    ) -> list[Result]:
        """`fit` reports its progress in fractions that add up to 1."""
        dealers = ALONE if self.data_parallel else ranks()
        own = dealers.shard(items)
        with bar("Training", len(own)) as advance:
            return dealers.all_gather(self._map(lambda item: fit(item, advance), own))

    def map_for_writing[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> dict[Item, Result]:
        """The results reach only the steps marked `once`."""
        results = ranks().all_gather(self._map(work, ranks().shard(items)), first_only=True)
        return dict(zip(items, results, strict=ranks().first))

    def _map[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        return side_by_side(work, items) if self.threads else list(map(work, items))


def side_by_side[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Maps with one of torch's threads for each item, so that their number changes no rounding."""
    import torch

    threads, stop = torch.get_num_threads(), threading.Event()
    if threads == 1:
        return list(map(work, items))

    def start() -> None:
        _worker.stop = stop
        torch.set_num_threads(1)

    pool = ThreadPoolExecutor(threads, initializer=start)
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def stop_if_abandoned() -> None:
    """Ends a worker after Ctrl-C, which only the main thread hears, or another's failure."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError
