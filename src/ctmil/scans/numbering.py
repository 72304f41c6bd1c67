"""Finds the numbered stacks among image files, from their names alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from ctmil.scans.names import is_mask_name, numbers_in, stem, template

WINDOW_FOLDERS = ("brain", "soft", "abdomen", "mediastinum", "lung", "subdural", "blood", "bone")
"""Sub-folders that show one scan in several windows, in order of preference."""

_MAX_STEP = 100
"""Numbers further apart than this are identifiers, and do not count slices."""


@dataclass(frozen=True)
class Stack:
    """Images of one folder whose names differ in one number, in the order of that number."""

    files: tuple[Path, ...]
    numbers: tuple[int, ...]
    prefix: str
    """What comes before the number."""


def without_masks(files: Sequence[Path], root: Path) -> list[Path]:
    """Leaves out files named as masks or in a folder so named, unless that is all of them."""
    kept = [file for file in files if not is_mask_name(str(file.relative_to(root)))]
    return kept or list(files)


def stacks_in(files: Sequence[Path]) -> list[Stack]:
    """Longest first. An image that is named like no other is a stack of one."""
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for file in files:
        groups[file.parent, template(stem(file))].append(file)
    stacks = [stack for group in groups.values() for stack in _split(group)]
    stacks.sort(key=lambda stack: -len(stack.files))
    stems = {(file.parent, stem(file)) for file in files}
    return [stack for stack in stacks if not all(_is_companion(f, stems) for f in stack.files)]


def _is_companion(file: Path, stems: set[tuple[Path, str]]) -> bool:
    """Whether it is named after another image, as `12_bleed.png` is after `12.png`."""
    name = stem(file)
    ends = [match.end() for match in re.finditer(r"[0-9]+(?=[^0-9])", name)]
    return any((file.parent, name[:end]) in stems for end in ends)


def _split(files: list[Path]) -> list[Stack]:
    numbers = {file: numbers_in(stem(file)) for file in files}
    columns = list(zip(*numbers.values(), strict=True))
    if not columns:
        return [Stack((file,), (0,), stem(file)) for file in files]
    varying = [i for i, column in enumerate(columns) if len(set(column)) > 1] or [len(columns) - 1]
    # In `3_z120.png` the first number already tells the slices apart; in `049_3.png` it does not.
    counter = varying[0] if len(set(columns[varying[0]])) == len(files) else varying[-1]
    groups: dict[tuple[int, ...], list[Path]] = defaultdict(list)
    for file in sorted(files, key=lambda file: numbers[file][counter]):
        groups[numbers[file][:counter]].append(file)
    if len(files) > 1 and median(b - a for a, b in pairwise(sorted(columns[counter]))) > _MAX_STEP:
        return [Stack((file,), (0,), stem(file)) for file in files]
    return [
        Stack(tuple(group), tuple(numbers[f][counter] for f in group), _prefix(group[0], counter))
        for group in groups.values()
    ]


def _prefix(file: Path, counter: int) -> str:
    name = stem(file)
    return name[: list(re.finditer(r"[0-9]+", name))[counter].start()].rstrip(" _-.(")
