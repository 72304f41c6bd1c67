"""Where work is kept between runs."""

import os
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ctmil.errors import InputError
from ctmil.runtime.files import fingerprint

# Raise this when the same scan and settings come to give other summaries, images or features.
_VERSION = 1


def cache_path(kind: str, *key: Any) -> Path:
    """The place of one entry. Entries hold patients' pixels, so only the owner may enter."""
    root = Path(os.environ.get("CTMIL_CACHE") or user_cache_path("ctmil")).expanduser()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / kind).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{root}: the cache cannot be made ({error.strerror}). Set CTMIL_CACHE to a folder."
        ) from None
    return root / kind / fingerprint(_VERSION, *key)
