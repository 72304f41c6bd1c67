"""The tables of a finished run are read back here."""

from pathlib import Path

import pandas as pd

from ctmil.cohort.formulas import unescaped
from ctmil.errors import InputError

SEEN = "in the training set"
"""This is the warning for a scan that the model learned from."""

_TEXT = ["scan", "patient", "target", "warning", "error", "sop_instance_uid"]
_NEEDED = {
    "scans.csv": ["scan", "patient", "target", "label", "probability", "predicted"],
    "slices.csv": ["scan", "slice", "target", "label", "score"],
    "findings.csv": ["scan", "target", "finding", "score"],
}


def read_run_table(run: Path, name: str) -> pd.DataFrame:
    """Reads one of the run's tables, with every name as it was before writing."""
    if not (run / "scans.csv").is_file():
        raise InputError(
            f"{run}: no scans.csv here. Give the folder of a finished train, evaluate or predict."
        )
    try:
        table = pd.read_csv(
            run / name,
            dtype=dict.fromkeys(_TEXT, str) | {"label": float, "probability": float},
            keep_default_na=False,
            na_values=[""],
        )
        table[_NEEDED[name]]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{run / name}: missing, or changed since ctmil wrote it ({str(error)[:200]}). "
            "Run the command that made it again, which writes it afresh."
        ) from None
    for column in table.columns.intersection(_TEXT):
        cells = table[column].dropna().unique()
        table[column] = table[column].replace({c: unescaped(c) for c in cells if c[0] == "'"})
    return table
