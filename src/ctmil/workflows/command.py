"""Every command runs with its ranks joined, and says in plain words what stopped it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctmil.errors import InputError, MachineError
from ctmil.runtime.cache import cache_root
from ctmil.runtime.memory import is_out_of_memory
from ctmil.runtime.progress import say
from ctmil.runtime.ranks import joined

_NO_MEMORY = "This machine ran out of memory. Close other programs or use a larger machine"


@contextmanager
def command(*, resumes: bool = False) -> Iterator[None]:
    again = "the same command again" + (", and it resumes." if resumes else ".")
    with joined():
        try:
            yield
        except KeyboardInterrupt:
            if resumes:
                say(f"Stopped. Run {again}")
            raise
        except MachineError as error:
            raise InputError(str(error)) from None
        except MemoryError:
            raise InputError(f"{_NO_MEMORY}, then run {again}") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            where = f"{error.filename}: the" if error.filename else "The"
            cached = Path(error.filename or "").is_relative_to(cache_root())
            remedy = "Make room or set CTMIL_CACHE to a larger disk" if cached else "Make room"
            raise InputError(f"{where} disk is full. {remedy}, then run {again}") from None
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                raise InputError(f"{_NO_MEMORY}, then run {again}") from None
            if not is_out_of_memory(error):
                raise
            raise InputError(
                "The GPU ran out of memory on work that cannot be cut into chunks. Stop what else "
                "runs on it or, in pre-training, lower pretraining.batch_patches."
            ) from None
