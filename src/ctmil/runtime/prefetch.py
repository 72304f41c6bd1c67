"""Reading ahead of the work, within a limit on memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Condition

from ctmil.scans.limits import memory_granted_by

READ_AHEAD_BYTES = 2**30


def prefetch[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int = 2,
    max_bytes: int = READ_AHEAD_BYTES,
) -> Iterator[Result]:
    """Works like `map` in threads, in order, and at most `ahead` items before the caller.

    A reader calls `scans.limits.reserve_memory` once the headers have told it a scan's size.
    That call waits here until the scan fits in `max_bytes`, or is the next that the caller needs.
    """
    budget = _Budget(max_bytes)

    def work(turn: int, item: Item) -> Result:
        try:
            with memory_granted_by(partial(budget.reserve, turn)):
                return function(item)
        finally:
            budget.finish(turn)

    def take() -> Result:
        result = pending.popleft().result()
        budget.release_oldest()
        return result

    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        try:
            for turn, item in enumerate(items):
                pending.append(pool.submit(work, turn, item))
                if len(pending) > ahead:
                    yield take()
            while pending:
                yield take()
        finally:
            budget.close()
            pool.shutdown(cancel_futures=True)


class _Abandoned(BaseException):
    """Ends a read that nobody waits for. Readers would take an `Exception` for a damaged scan."""


class _Budget:
    """Grants memory to numbered items in their order, so that none can starve an earlier one."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[int, int] = {}
        self._oldest = 0
        self._closed = False
        self._changed = Condition()

    def reserve(self, turn: int, size_bytes: int) -> None:
        def may_go() -> bool:
            in_turn = all(earlier in self._held for earlier in range(self._oldest, turn))
            fits = sum(self._held.values()) + size_bytes <= self._max_bytes
            return self._closed or turn == self._oldest or (in_turn and fits)

        with self._changed:
            self._changed.wait_for(may_go)
            if self._closed:
                raise _Abandoned
            self._held[turn] = self._held.get(turn, 0) + size_bytes
            self._changed.notify_all()

    def finish(self, turn: int) -> None:
        with self._changed:
            self._held.setdefault(turn, 0)
            self._changed.notify_all()

    def release_oldest(self) -> None:
        with self._changed:
            del self._held[self._oldest]
            self._oldest += 1
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
