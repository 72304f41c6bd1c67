"""What a search for scans passes over, and why."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ctmil.scans.privacy import without_identifiers
from ctmil.wording import listing

OWN_FOLDER_MARKS = {".ctmil-job": "results that ctmil wrote", ".ctmil-cache": "ctmil's cache"}
"""The files by which ctmil marks its own folders, and what such a folder holds."""

MASKS = "masks, not scans"


class Skipped:
    """Collects the paths that were skipped under one root."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._reasons: dict[Path, str] = {}

    def add(self, paths: Iterable[Path], reason: str) -> None:
        """A later reason for a path replaces an earlier one."""
        self._reasons |= dict.fromkeys(paths, reason)

    def sentences(self, used: set[Path]) -> list[str]:
        """Leaves out the files that are `used`, since reading a scan lists what it leaves out."""
        by_reason = defaultdict(list)
        for path, reason in self._reasons.items():
            if path not in used and self._reasons.keys().isdisjoint(path.parents):
                by_reason[reason].append(path.relative_to(self._root).as_posix())
        return [
            without_identifiers(f"Skipped {listing(paths)}: {reason}.")
            for reason, paths in by_reason.items()
        ]


def own_contents(folder: Path) -> str | None:
    """Says what ctmil keeps in the folder, or returns None if the folder is the user's."""
    return next((what for mark, what in OWN_FOLDER_MARKS.items() if _exists(folder / mark)), None)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:
        return False
