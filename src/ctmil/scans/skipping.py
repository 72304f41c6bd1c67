"""What a search for scans passes over, and why."""

from collections import defaultdict
from pathlib import Path

from ctmil.wording import listing

OWN_FOLDER_MARKS = {".ctmil-job": "results that ctmil wrote", ".ctmil-cache": "ctmil's cache"}
"""The files by which ctmil marks its own folders, and what such a folder holds."""

MASKS = "masks, not scans"


class Skipped:
    """Collects the paths that were skipped under one root."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_reason: dict[str, list[str]] = defaultdict(list)

    def add(self, path: Path, reason: str) -> None:
        self._by_reason[reason].append(path.relative_to(self._root).as_posix())

    def sentences(self) -> list[str]:
        return [f"Skipped {listing(paths)}: {why}." for why, paths in self._by_reason.items()]


def own_contents(folder: Path) -> str | None:
    """Says what ctmil keeps in the folder, or returns None if the folder is the user's."""
    return next((what for mark, what in OWN_FOLDER_MARKS.items() if _exists(folder / mark)), None)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:
        return False
