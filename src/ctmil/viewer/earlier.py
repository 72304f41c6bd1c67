"""A run without `viewer.zip`, such as one of release 0.2.1, is opened from its tables."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ctmil.cohort import words
from ctmil.config.inputs import Target
from ctmil.errors import InputError
from ctmil.evaluation.runs import read_run_table
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import Layer, Record, describe_case, palette, predicted_layer
from ctmil.scans import Scan, ScanSummary, summarise
from ctmil.scans.limits import refusing
from ctmil.viewer.archive import Entry, Index, given_labels
from ctmil.viewer.locating import changed
from ctmil.viewer.results import SliceTable, settings_of

if TYPE_CHECKING:
    from ctmil.model import Model, Prediction

_ROUNDING = 0.1
"""Another processor or precision moves a score by less than this."""
_NO_MAP = (
    "This folder holds no maps, nor a model that can draw them. Only the peaks are shown, and "
    "the pixels could not be checked. Score the scans again to see the maps."
)


class EarlierRun:
    def __init__(self, folder: Path, slices: SliceTable) -> None:
        self._folder, self._slices = folder, slices
        scans = read_run_table(folder, "scans.csv").dropna(subset="probability")
        self._rows = dict(iter(scans.groupby("scan", sort=False)))
        settings = settings_of(folder)
        targets = _targets(scans["target"].unique().tolist())
        if (model := folder / "model" / "model.json").exists():
            with refusing(model, "it is damaged"):
                saved = json.loads(model.read_bytes())["targets"]
            targets = [_with_true_heading(Target(**target)) for target in saved]
        # Unless a patient has several scans, the column may only repeat the scans' names.
        patients = ["patient"] * bool((scans["patient"] != scans["scan"]).any())
        columns = patients + ["fold"] * bool(scans["fold"].notna().all())
        self.index = Index(
            reading=settings.reading,
            recipe=Recipe(windows=settings.preprocessing.windows),
            targets=targets,
            palette=palette("inferno"),
            entries=[self._entry(name, targets, columns) for name in self._rows],
        )

    def record(self, entry: Entry, scan: Scan) -> Record:
        rows, slices = self._rows[entry.name], self._slices.rows(entry.name)
        summary = summarise(scan)
        uids = set(slices[0].get("sop_instance_uid", pd.Series()).dropna())
        other_files = uids and scan.sop_instance_uids and uids != set(scan.sop_instance_uids)
        if other_files or slices[0]["slice"].tolist() != list(scan.slice_numbers):
            raise changed(entry.name)
        layers = [
            _tabled_layer(row, own) for row, own in zip(rows.itertuples(), slices, strict=True)
        ]
        if self._model is None:
            return describe_case(entry.name, summary, self.index.recipe, layers, {}, _NO_MAP)
        prediction = self._predict(self._model, entry.name, scan, summary, slices)
        for at, layer in enumerate(layers):
            again = predicted_layer(prediction, layer.target)
            layers[at] = replace(
                again, label=layer.label, probability=layer.probability, predicted=layer.predicted
            )
        return describe_case(entry.name, summary, self.index.recipe, layers, {}, "")

    def _predict(
        self,
        model: Model,
        name: str,
        scan: Scan,
        summary: ScanSummary,
        slices: Sequence[pd.DataFrame],
    ) -> Prediction:
        """Only the fold that never saw the patient may draw the map."""
        # A model with one fold has a fixed test set, of whose scans it holds no hashes.
        if len(model.config.folds) > 1 and summary.content_hash not in model.config.seen_scans:
            raise changed(name)
        rows = self._rows[name]
        prediction = model.of_fold(int(rows["fold"].iloc[0])).predict(scan)
        # Another scan of the run could have taken this one's name, and that fold may have seen it.
        for row, own in zip(rows.itertuples(), slices, strict=True):
            finding = prediction.finding(row.target)
            now, then = (
                [finding.probability, *finding.slice_scores],
                [row.probability, *own["score"]],
            )
            if not np.allclose(now, then, rtol=0, atol=_ROUNDING):
                raise changed(name)
        return prediction

    def _entry(self, name: str, targets: Sequence[Target], columns: Sequence[str]) -> Entry:
        rows = self._rows[name]
        labels = rows["label"].to_numpy(np.float32)
        return Entry(
            name=name,
            columns={column: str(rows[column].iloc[0]) for column in columns},
            given=given_labels(targets, labels, self._slices.labels(name, len(labels)), {}),
            probabilities=rows["probability"].tolist(),
            predicted=rows["predicted"].tolist(),
        )

    @cached_property
    def _model(self) -> Model | None:
        """A model that needs the user's own trunk or embeddings cannot be applied here."""
        if not (self._folder / "model").is_dir():
            return None
        from ctmil.model import load

        with suppress(InputError):
            if not (model := load(self._folder)).config.embedding_shape:
                return model
        return None


def _tabled_layer(row: pd.Series, slices: pd.DataFrame) -> Layer:
    peaks = slices[["peak_row", "peak_column"]]
    return Layer(
        target=row.target,
        label=row.label,
        probability=row.probability,
        predicted=bool(row.predicted),
        scores=slices["score"].to_numpy(),
        peaks=peaks.to_numpy(np.intp) if peaks.notna().all(axis=None) else None,
    )


def _targets(outputs: Sequence[str]) -> list[Target]:
    """Three or more outputs that are called `name=class` are one target."""
    targets = []
    for name, group in groupby(outputs, lambda output: output.partition("=")[0]):
        if len(own := list(group)) > 2:
            targets.append(Target(column=name, classes=[one[len(name) + 1 :] for one in own]))
        else:
            targets += [Target(column=output, classes=("0", "1")) for output in own]
    return targets


def _with_true_heading(target: Target) -> Target:
    """Release 0.2.1 kept the name of an inverted column, under which a 1 would mislead."""
    inverted = target.classes == ("1", "0") and target.name == target.column
    heading = words.negated(target.name) or f"not {target.name}" if inverted else target.name
    return target.model_copy(update={"column": heading})
