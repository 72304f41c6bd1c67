"""The processes that torchrun starts. Every rank runs the same code, and meets the others here.

Torch is imported late, because one process alone does not need it.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count as numbers
from typing import Any

from ctmil.errors import InputError, MachineError
from ctmil.runtime.progress import console

# A rank may wait for hours while another trains a member or writes maps. One that dies closes its
# connections, which ends the wait at once.
_PATIENCE = timedelta(days=7)
_FAILURE, _FAILURES = "failure", "failures"


class _RankLostError(Exception):
    """An exchange was cut off."""


@dataclass(frozen=True)
class Ranks:
    """A group of processes. All must call the same methods in the same order, `shard` apart."""

    rank: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def shard[T](self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.count]

    def all_gather[T](self, results: Iterable[T], *, first_only: bool = False) -> list[T]:
        """Collects each rank's results for its `shard`, in the order of the items.

        With `first_only` the other ranks get none, and are spared the memory.
        """
        shards: list[Any] = [list(results)] * self.count
        if self.count > 1 and first_only:
            exchange("gather_object", shards[0], shards if self.first else None)
            shards *= self.first
        elif self.count > 1:
            exchange("all_gather_object", shards, shards[0])
        return [shards[i % self.count][i // self.count] for i in range(sum(map(len, shards)))]

    def on_rank_zero[T](self, work: Callable[[], T]) -> T:
        """The first rank does the work, and all get its result."""
        result: list[Any] = [work() if self.first else None]
        if self.count > 1:
            exchange("broadcast_object_list", result, 0)
        return result[0]  # type: ignore[no-any-return]

    @contextmanager
    def hold(self, lock: AbstractContextManager[None]) -> Iterator[None]:
        """The first rank holds the lock for all."""
        with ExitStack() as stack:
            self.on_rank_zero(lambda: stack.enter_context(lock))
            yield

    def agree(self, value: object, complaint: str) -> None:
        if any(other != value for other in self.all_gather([value])):
            raise InputError(complaint)


ALONE = _current = Ranks()
_commands = numbers()
_told_by_another = False


def ranks() -> Ranks:
    """Returns the ranks that are at work on the present command."""
    return _current


def is_first_process() -> bool:
    """The answer holds outside a command too."""
    return _launched().first


def failed_first() -> bool:
    """After a refusal, it is true on one rank only, which is to print the message."""
    return not _told_by_another


@contextmanager
def joined() -> Iterator[None]:
    """Under torchrun, the ranks work together inside, and a refusal on one is raised on all."""
    global _current, _told_by_another
    if _current.count > 1 or (launched := _launched()).count == 1:
        yield
        return
    from torch import distributed

    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    prefix = f"ctmil/{attempt}/{next(_commands)}"
    store = distributed.PrefixStore(prefix, _store())  # type: ignore[attr-defined]
    distributed.init_process_group(
        "gloo", store=store, rank=launched.rank, world_size=launched.count, timeout=_PATIENCE
    )
    quiet, finished = console.quiet, False
    _current, console.quiet = launched, quiet or not launched.first
    try:
        yield
        finished = True
    except (InputError, MachineError, OSError) as error:
        with suppress(RuntimeError):
            _told_by_another = store.add(_FAILURES, 1) > 1
            store.compare_set(_FAILURE, "", str(error).encode(errors="replace").decode())
        raise
    except _RankLostError as error:
        cause = f"Another rank has stopped ({str(error)[:200]}). Run the same command again."
        with suppress(RuntimeError):
            _told_by_another = store.add(_FAILURES, 1) > 1
            cause = store.get(_FAILURE).decode() if store.check([_FAILURE]) else cause
        raise InputError(cause) from None
    finally:
        _current, console.quiet = ALONE, quiet
        # NCCL would wait for the other ranks to leave too.
        if finished or not gpu_group.cache_info().currsize:
            gpu_group.cache_clear()
            distributed.destroy_process_group()


def _launched() -> Ranks:
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return ALONE
    return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))


@cache
def _store() -> Any:
    from torch.distributed.rendezvous import rendezvous

    return next(rendezvous("env://"))[0]


@cache
def gpu_group() -> Any:
    """Only steps wait here, so NCCL, which may not notice a dead rank, can be less patient."""
    from torch import distributed

    return distributed.new_group(backend="nccl", timeout=timedelta(minutes=30))


def exchange(operation: str, *arguments: Any, **options: Any) -> None:
    """Calls a collective of `torch.distributed`, and notices a rank that has stopped."""
    from torch import distributed

    try:
        getattr(distributed, operation)(*arguments, **options)
    except RuntimeError as error:
        cause = str(error)
    else:
        return
    # Raised out here, since the first error's frames would keep this rank's connections open.
    raise _RankLostError(cause)
