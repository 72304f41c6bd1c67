"""`ctmil cache` shows what the cache holds, and can empty it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ctmil.report.text import Summary
from ctmil.runtime.cache import cache_root, entries, limit_bytes, prune
from ctmil.workflows.command import command


@dataclass(frozen=True)
class CacheState:
    folder: Path
    bytes_by_kind: dict[str, int]
    limit_bytes: float
    ok: bool = True

    def summary(self) -> Summary:
        sizes = {**self.bytes_by_kind, "all": sum(self.bytes_by_kind.values())}
        return Summary(
            [["kind", "GB"], *([kind, f"{size / 1e9:.2f}"] for kind, size in sizes.items())],
            [
                f"Folder (inside CTMIL_CACHE): {self.folder}",
                f"Limit between runs (CTMIL_CACHE_GB): {self.limit_bytes / 1e9:g} GB",
            ],
        )


@command()
def cache(*, clear: bool = False) -> CacheState:
    """`clear` first removes all that no running job uses."""
    if clear:
        prune(0)
    sizes: Counter[str] = Counter()
    for entry in entries():
        sizes[entry.path.parent.name] += entry.size_bytes
    return CacheState(cache_root(), dict(sizes), limit_bytes())
