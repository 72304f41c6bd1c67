"""The tables and settings that a run wrote are read back."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmil.config.inputs import Reading
from ctmil.config.loading import load_settings
from ctmil.config.settings import Settings
from ctmil.evaluation.runs import read_run_table


def settings_of(folder: Path, reading: Reading = Reading()) -> Settings:  # noqa: B008
    """A prediction or a test has no settings of its own, beyond how its scans were read."""
    if (config := folder / "config.toml").exists():
        return load_settings(config=config)
    return load_settings(changes={"reading": dict(reading)})


class SliceTable:
    """It reads `slices.csv` when it is first needed, since that can have millions of rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def rows(self, scan: str) -> list[pd.DataFrame]:
        """Returns the scan's rows for each output."""
        rows = self._table.iloc[self._places.get(scan, [])]
        return [own for _, own in rows.groupby("target", sort=False)]

    def labels(self, scan: str, outputs: int) -> NDArray[np.float32]:
        """Returns [slice, output], in which an unknown label is NaN."""
        labels = self._table["label"].to_numpy()[self._places[scan]]
        return np.asarray(labels.reshape(outputs, -1).T, np.float32)

    def cells(self, scan: str) -> list[str]:
        """Names each slice for a table: by its UID if it has its own, and otherwise by number."""
        rows = self._table.iloc[self._places[scan]].drop_duplicates("slice")
        uids = rows.get("sop_instance_uid")
        telling = uids is not None and uids.notna().all() and uids.is_unique
        return [str(cell) for cell in (uids if telling else rows["slice"])]

    @cached_property
    def _table(self) -> pd.DataFrame:
        return read_run_table(self._folder, "slices.csv")

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        return dict(self._table.groupby("scan", sort=False).indices)
