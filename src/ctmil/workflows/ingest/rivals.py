"""`--against` names a rival of the model: a finished run, or a column of a reader's answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from ctmil.cohort import Cohort, TextTable, words
from ctmil.cohort.classes import LabelColumn
from ctmil.cohort.table import column_key
from ctmil.config.inputs import Table, Target
from ctmil.errors import InputError, nearest
from ctmil.evaluation import paired
from ctmil.evaluation.runs import SEEN, read_run_table
from ctmil.wording import counted, quoted
from ctmil.workflows.ingest.columns import Columns, column_named

_ANSWERS = ["scan", "target", "other_probability", "other_predicted"]


@dataclass(frozen=True)
class Rival:
    name: str
    kind: Literal["run", "reader"]
    answers: pd.DataFrame
    """The columns are `scan`, `target`, `other_probability` and `other_predicted`."""
    measures: Sequence[str]
    """Its answers allow these figures."""
    cautions: Sequence[str] = ()


def read_rivals(
    entries: Sequence[str], cohort: Cohort, columns: Columns, table: Table
) -> list[Rival]:
    runs = [Path(entry).resolve().name for entry in entries]
    rivals = []
    for entry, short in zip(entries, runs, strict=True):
        name, target = entry, None
        if not column_named(entry, columns) and "=" in entry:
            name, _, target = entry.rpartition("=")
        column = column_named(name, columns)
        if column and (Path(entry) / "scans.csv").is_file():
            raise InputError(f"--against {entry} is a column and a run. For the run, put ./ first.")
        if column:
            rivals.append(_reader(column, columns[column], target, cohort, table))
        elif Path(entry).is_dir():
            rivals.append(_run(Path(entry), short if runs.count(short) == 1 else entry, cohort))
        else:
            advice = nearest(name, columns) if columns else "--table adds a further table."
            raise InputError(f"--against {entry}: no run's folder and no spare column. {advice}")
    return rivals


def _run(folder: Path, name: str, cohort: Cohort) -> Rival:
    rows = read_run_table(folder, "scans.csv").dropna(subset="probability")
    if ("share" in rows) != cohort.by_patient:
        raise InputError(
            f"--against {folder}: one of the two runs judges patients and the other scans. "
            "Give both the same labels."
        )
    theirs = rows["target"].unique().tolist()
    if len(theirs) == len(cohort.outputs) == 1:
        rows = rows.assign(target=cohort.outputs[0])
    rows = rows.merge(_labels(cohort), on=["scan", "target"], suffixes=("_there", ""))
    if rows.empty:
        raise InputError(
            f"--against {folder}: that run scored none of these scans for these targets. Its "
            f"targets are {quoted(theirs, 5)}, and scans are paired by their names."
        )
    if len(differing := rows.loc[(rows["label"] - rows["label_there"]).abs() > 0, "scan"].unique()):
        raise InputError(
            f"--against {folder}: that run has other labels for {counted(len(differing), 'scan')} "
            f"({quoted(differing, 5)}). Give both runs the same labels."
        )
    cautions = []
    if "warning" in rows and rows["warning"].astype(str).str.contains(SEEN).any():
        cautions.append(f"{name} had some of these scans in its training set, which favours it.")
    return rival_run(name, rows, cautions)


def rival_run(name: str, scans: pd.DataFrame, cautions: Sequence[str] = ()) -> Rival:
    renamed = {column: f"other_{column}" for column in ("probability", "predicted")}
    return Rival(name, "run", scans.rename(columns=renamed)[_ANSWERS], paired.EVERY, cautions)


def _labels(cohort: Cohort) -> pd.DataFrame:
    rows = [
        (case.name, output, label)
        for case in cohort.cases
        for output, label in zip(cohort.outputs, case.labels, strict=True)
    ]
    return pd.DataFrame(rows, columns=["scan", "target", "label"])


def _reader(
    name: str, cells: Mapping[str, str], asked: str | None, cohort: Cohort, table: Table
) -> Rival:
    target, scans = _target_for(name, asked, cohort.targets), list(cells)
    text = TextTable(Path("--against"), {name: list(cells.values())}, range(len(scans)))
    column = LabelColumn(text, name, unknown=table.unknown)
    if len(column.values) == 1 and "" in cells.values() and table.blank is not None:
        column = LabelColumn(text, name, table.blank, table.unknown)
    if len(column.values) < 2 and ("" in cells.values() or not column.values):
        raise column.refusal("holds fewer than two answers. --blank says what a blank stands for.")
    values, measures = _answers(column, list(cells.values()), target)
    parts = [
        pd.DataFrame(dict(zip(_ANSWERS, (scans, output, own, own == 1), strict=True)))
        for output, own in zip(target.outputs, values.T, strict=True)
    ]
    return Rival(name, "reader", pd.concat(parts).dropna(), measures)


def _answers(
    column: LabelColumn, cells: Sequence[str], target: Target
) -> tuple[np.ndarray, Sequence[str]]:
    """A reader says yes or no, names a class, or gives a score that rises with suspicion."""
    binary, values = len(target.classes) == 2, column.values
    if binary and words.is_yes_no(values):
        # Yes means what the results call the target, however the labels were coded.
        denies = words.means_no_finding(column.name) and not words.means_no_finding(target.name)
        return column.encode(("1", "0") if denies else ("0", "1")), paired.DECIDING
    if binary and len(values) > 2 and all(words.number(value) is not None for value in values):
        known = set(map(words.word, values))
        scores = [words.number(cell) if words.word(cell) in known else None for cell in cells]
        return np.array(scores, np.float64)[:, None], paired.RANKING
    against_rest = binary and target.classes[0] == f"not {target.classes[1]}"
    classes = set(map(words.word, target.classes))
    strays = [value for value in values if words.word(value) not in classes]
    if strays and not (against_rest and column.holds(target.classes[1])):
        raise column.refusal(
            f"holds {quoted(strays, 3)}. Write a reader's answers as the classes "
            f"{quoted(target.classes)}" + ", as yes and no, or as scores" * binary + "."
        )
    return column.encode(target.classes), paired.DECIDING


def _target_for(column: str, asked: str | None, targets: Sequence[Target]) -> Target:
    names = [target.name for target in targets]
    if asked is not None:
        fitting = [target for target in targets if column_key(target.name) == column_key(asked)]
    elif len(targets) > 1:
        heading = f" {words.identifier(column)} "
        fitting = [one for one in targets if f" {words.identifier(one.name)} " in heading]
    else:
        fitting = list(targets)
    if len(fitting) != 1:
        raise InputError(
            f"--against {column}: say which target this reader judged, as in "
            f"--against {f'{column}={names[0]}'!r}. {nearest(asked or '', names)}"
        )
    return fitting[0]
