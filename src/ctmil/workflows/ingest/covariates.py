"""`--covariate` names columns to learn from. A saved model later finds its own in the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ctmil.cohort import words
from ctmil.errors import InputError, nearest
from ctmil.evaluation.clinical import ClinicalModel
from ctmil.evaluation.covariates import Covariate, kind_of, refuse_thousands
from ctmil.wording import counted, quoted
from ctmil.workflows.ingest.columns import Columns, column_named, find_column


@dataclass(frozen=True)
class Covariates:
    cells: Columns = field(default_factory=dict)
    kinds: Mapping[str, type[Covariate]] = field(default_factory=dict)
    """Only training has them."""

    def of_scans(self, scans: Sequence[str]) -> dict[str, list[str]]:
        return {name: [cells[scan] for scan in scans] for name, cells in self.cells.items()}

    def all_blank(self, scan: str) -> bool:
        return bool(self.cells) and all(words.is_unknown(own[scan]) for own in self.cells.values())


def new_covariates(names: Sequence[str], columns: Columns) -> Covariates:
    found = (find_column(name, columns, "--covariate") for name in names)
    cells = {column: columns[column] for column in found}
    return Covariates(cells, {column: kind_of(column, own) for column, own in cells.items()})


def saved_covariates(
    model: ClinicalModel | None, names: Sequence[str], columns: Columns, *, required: bool
) -> tuple[Covariates, list[str]]:
    """Returns the model's covariates and remarks. `names` are their columns here, in order."""
    if model is None:
        if names:
            raise InputError(
                "--covariate: this model has no covariates, and a test fits nothing. Add "
                "--covariate to the command that trained it, which trains no network again."
            )
        return Covariates(), []
    given = [find_column(name, columns, "--covariate") for name in names]
    found = {name: column_named(name, given or columns) for name in model.names}
    if given and len(given) != len(found):
        raise InputError(f"--covariate: give one column for each of {quoted(found)}, in order.")
    if given and None in found.values():
        found = dict(zip(found, given, strict=True))
    if missing := [name for name, column in found.items() if column is None]:
        if required:
            raise InputError(
                f"--table: the model needs a column {missing[0]!r}, whose cells may be blank. "
                + (nearest(missing[0], columns) if columns else "Add it.")
            )
        return Covariates(), [
            f"No table has the covariates {quoted(missing)}, so the imaging is used alone. "
            "For the combined model too, give them with --table."
        ]
    cells = {name: columns[column] for name, column in found.items() if column}
    return Covariates(cells), [remark for name in cells for remark in _strange(model, name, cells)]


def _strange(model: ClinicalModel, name: str, columns: Columns) -> list[str]:
    """A new category is possible. Text among numbers, or no known category at all, is a mistake."""
    known = {scan: cell for scan, cell in columns[name].items() if not words.is_unknown(cell)}
    strange = {scan: cell for scan, cell in known.items() if not model.understands(name, cell)}
    if model.levels(name) is None:
        refuse_thousands(name, known.values())
    if not strange:
        return []
    values, levels = quoted(dict.fromkeys(strange.values()), 5), model.levels(name)
    where = f"for {counted(len(strange), 'scan')} ({quoted(strange, 5)})"
    if levels is None or (len(strange) == len(known) and len(set(strange.values())) > 1):
        expected = "a plain number" if levels is None else f"one of {quoted(levels, 10)}"
        raise InputError(
            f"The covariate {name!r} is {values} {where}. Write {expected}, or leave it blank."
        )
    return [
        f"The covariate {name!r} is {values} {where}, but training had only {quoted(levels, 10)}. "
        "Those scans are given the average of these."
    ]
