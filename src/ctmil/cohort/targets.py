"""The label columns as targets: which value is the finding, and what each target is called."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import words
from ctmil.cohort.classes import LabelColumn
from ctmil.cohort.table import TextTable, column_key
from ctmil.config.inputs import Table, Target
from ctmil.errors import InputError, nearest
from ctmil.wording import quoted, said_once

type Encoded = tuple[tuple[Target, ...], NDArray[np.float32], list[str]]
"""The targets, the labels as [row, output], and the readings that the user should hear of."""


def new_targets(columns: Sequence[LabelColumn], table: Table, per_slice: bool) -> Encoded:
    """Works out the targets that the columns describe. It refuses every unusable one at once."""
    names = _by_column(table.rename, [column.name for column in columns], "--rename", "NAME")
    targets, notes = [], []
    refused: dict[str, dict[str, str]] = defaultdict(dict)
    for column, positive in zip(columns, _positives(columns, table, None), strict=True):
        try:
            classes = column.infer(positive)
            if positive is None and _says_all_clear(column.name, classes):
                notes.append(_upside_down(column, per_slice))
        except InputError as error:
            refused[str(error).removeprefix(column.message(""))][column.name] = str(error)
            continue
        name = names.get(column.name) or _meaning(column.name, classes)
        targets.append(Target(column=column.name, classes=classes, name=name))
        notes += column.merged_values(classes)
    if refused:
        raise InputError("\n".join(said_once(same, "column") for same in refused.values()))
    shown = [target.name for target in targets]
    if twice := [name for name in shown if shown.count(name) > 1]:
        raise InputError(
            f"Two targets would be called {twice[0]!r}. Give one another name with "
            "--rename COLUMN=NAME."
        )
    values = [one.encode(target.classes) for one, target in zip(columns, targets, strict=True)]
    return tuple(targets), np.concatenate(values, axis=1), notes


def saved_targets(
    columns: Sequence[LabelColumn], table: Table, targets: Sequence[Target]
) -> Encoded:
    """Reads the columns as a saved model's targets."""
    values, notes = [], []
    positives = _positives(columns, table, targets)
    for column, target, positive in zip(columns, targets, positives, strict=True):
        if positive is not None and len(target.classes) > 2:
            raise InputError(
                f"The model tells {quoted(target.classes)} apart, so no one class is the "
                "finding. Leave out --positive."
            )
        if positive is None and (positive := _finding_elsewhere(column, target)):
            notes.append(
                column.message(
                    f"is read with {positive!r} as the finding, {target.name!r}. If that is "
                    "wrong, name the finding with --positive."
                )
            )
        values.append(column.encode(target.classes, positive))
        notes += column.doubts(target.classes, positive)
    return tuple(targets), np.concatenate(values, axis=1), notes


def columns_for(targets: Sequence[Target], text: TextTable, table: Table) -> list[str]:
    """Finds each target's column by --rename, by its name in training or by its shown name."""
    renamed = _by_column(table.rename, list(text.cells), "--rename", "NAME")
    column_of = {column_key(name): column for column, name in renamed.items()}
    shown = [target.name for target in targets]
    for name in renamed.values():
        if column_key(name) not in map(column_key, shown):
            raise InputError(f"--rename: the model has no target {name!r}. {nearest(name, shown)}")
    given = table.labels or [
        column_of.get(column_key(one.name)) or text.find(one.column, one.name) or one.column
        for one in targets
    ]
    return [text.require(name, "--label") for name in given]


def split_entry(entry: str, columns: Sequence[str]) -> tuple[str | None, str]:
    """Splits `COLUMN=VALUE`. Either may hold a `=`, so the columns decide where."""
    by_key = {column_key(column): column for column in columns}
    for cut in (index for index, character in enumerate(entry) if character == "="):
        if column := by_key.get(column_key(entry[:cut])):
            return column, entry[cut + 1 :].strip()
    return None, entry


def _by_column(
    entries: Sequence[str], columns: Sequence[str], option: str, what: str
) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries:
        column, value = split_entry(entry, columns)
        if column is None and "=" not in entry and len(columns) == 1:
            column = columns[0]
        if column is None or not value:
            raise InputError(
                f"{option} {entry}: write COLUMN={what}, with a column that --label names. "
                + nearest(entry.partition("=")[0], columns)
            )
        if found.setdefault(column, value) != value:
            raise InputError(f"{option} is given twice for {column!r}. Give it once.")
    return found


def _positives(
    columns: Sequence[LabelColumn], table: Table, targets: Sequence[Target] | None
) -> list[str | None]:
    """Returns the finding that the user named for each column."""
    names = [column.name for column in columns]
    entries = [table.positive] if isinstance(table.positive, str) else table.positive or ()

    def takes(index: int, value: str) -> bool:
        column = columns[index]
        if targets is None:
            return column.holds(value)
        # An external set may lack findings.
        classes = targets[index].classes
        fits = column.holds(value) or words.is_yes_no([value, *column.values])
        return fits or words.word(value) in map(words.word, classes)

    bare = [
        entry
        for entry in entries
        if split_entry(entry, names)[0] is None
        and ("=" not in entry or any(column.holds(entry) for column in columns))
    ]
    chosen = _by_column([e for e in entries if e not in bare], names, "--positive", "VALUE")
    if targets is not None:
        for index, name in enumerate(names):
            if name in chosen and not takes(index, chosen[name]):
                raise columns[index].missing(chosen[name])
    for value in bare:
        free = [index for index, name in enumerate(names) if name not in chosen]
        takers = [index for index in free if takes(index, value)]
        if targets is not None and len(targets) > 1:
            takers = [index for index in takers if len(targets[index].classes) == 2]
        if not free:
            raise InputError(f"--positive {value}: each column has its finding already. Name one.")
        if not takers and targets is not None:
            raise columns[free[0]].missing(value)
        # A config.toml of release 0.2.1 holds one plain value, meant for all such columns.
        if len(takers) > 1 and not words.truth(value) and not isinstance(table.positive, str):
            held = [names[index] for index in takers]
            example = next(filter(words.means_no_finding, held), held[0])
            raise InputError(
                f"--positive {value} could apply to any of {quoted(held)}. Say which, as in "
                f"--positive {f'{example}={value}'!r}."
            )
        # Where no column holds the value, each says so, or first gives a more basic cause.
        chosen |= {names[index]: value for index in takers or free}
    return [chosen.get(name) for name in names]


def _is_inverted(classes: Sequence[str]) -> bool:
    return len(classes) == 2 and words.truth(classes[1]) is False and words.is_yes_no(classes)


def _says_all_clear(column: str, classes: Sequence[str]) -> bool:
    return tuple(classes) == ("0", "1") and words.means_no_finding(column)


def _meaning(column: str, classes: Sequence[str]) -> str:
    """Names a target so that a 1 in the results means what the name says."""
    if _is_inverted(classes):
        return words.negated(column) or f"not {column}"
    if len(classes) == 2 and words.means_no_finding(classes[1]):
        return f"{column} is {classes[1]}"
    return column


def _upside_down(column: LabelColumn, per_slice: bool) -> str:
    """One clear slice does not make a clear scan, so slices must mark the finding itself."""
    message = column.message(
        "seems to mark where there is no finding, and ctmil learns to find what is marked. "
        f"To learn the finding, pass --positive {f'{column.name}=0'!r}. To learn the column as "
        f"it is, pass --positive {f'{column.name}=1'!r}."
    )
    if per_slice:
        raise InputError(message)
    return message


def _finding_elsewhere(column: LabelColumn, target: Target) -> str | None:
    """Decides which answer is the finding in a yes/no column that the model was not trained on.

    The training table's way of coding must not be carried over: it may have been upside down.
    """
    key = column_key(column.name)
    if len(target.classes) > 2 or not column.values or not words.is_yes_no(column.values):
        return None
    if key == column_key(target.column):
        return None
    denies, denied = map(words.means_no_finding, (column.name, target.column))
    if not _is_inverted(target.classes):
        if denies == denied or key == column_key(target.name):
            return None
    elif denied or key == column_key(target.name):
        return "0" if denied and denies else "1"
    raise column.refusal(
        f"may be coded the other way round from {target.column!r}, on which the model was "
        f"trained. Say which value means {target.name!r}, with --positive "
        f"{f'{column.name}=1'!r} or --positive {f'{column.name}=0'!r}."
    )
