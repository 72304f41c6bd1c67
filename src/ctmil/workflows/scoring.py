"""A scorer applies a saved model to scans, for `predict` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from ctmil.cohort import Case, Cohort, Surveyed, assemble
from ctmil.cohort.patients import Stated
from ctmil.config.loading import changed
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.evaluation.novelty import differences
from ctmil.evaluation.runs import SEEN
from ctmil.model import Model, Prediction, load
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.cache import using_cache
from ctmil.runtime.executor import map_scans
from ctmil.runtime.files import fingerprint
from ctmil.runtime.memory import keep_freed_memory, release_stranded_memory
from ctmil.runtime.progress import say
from ctmil.scans import ScanSource, summarise
from ctmil.scans.outline import ScanOutlines, paint_volume
from ctmil.training.member import Bag
from ctmil.training.store import Store
from ctmil.workflows.ingest.outlines import with_organs
from ctmil.workflows.ingest.survey import refuse_unfit, survey
from ctmil.workflows.options import changes_from


@dataclass(frozen=True)
class Scorer:
    model: Model
    recipe: Recipe
    settings: Settings
    """They say only how scans and tables are read. The model decides the rest."""

    @classmethod
    def open(cls, run: Path, options: Mapping[str, Any], own: nn.Module | None) -> Scorer:
        changes = changes_from({**options, "window": None})
        only = ["hardware", "reading", "table", "outlines", "skip_unreadable", "threshold"]
        settings = changed(Settings(), changes, only)
        keep_freed_memory()
        model = load(run, set={"hardware": dict(settings.hardware)}, trunk=own)
        if "threshold" in changes:
            model = model.with_threshold(settings.threshold)
        inherited: dict[str, Any] = {"task": model.config.task}
        if model.config.series and "reading.series" not in changes:
            inherited["reading.series"] = model.config.series
            say(f'Series: {model.config.series!r}, as in training. --series "" lifts this.')
        window = options.get("window") or [None]
        if not isinstance(window, str) and len(window) > 1:
            raise InputError("Give --window once: 8-bit images hold one window.")
        recipe = model.recipe(window if isinstance(window, str) else window[0])
        recipe.check_within(run, bool(settings.outlines.within))
        return cls(model, recipe, changed(settings, inherited))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.model.config, self.recipe, self.settings.without_hardware())

    def refuse_unfit(self, cohort: Cohort) -> None:
        self.model.config.check_input(cohort.cases[0].name, cohort.embedding_shape)
        refuse_unfit(self.recipe, cohort)

    @property
    def store(self) -> Store:
        return Store(self.recipe, self.settings.reading, self.model.runtime)

    def score(
        self, sources: Sequence[ScanSource], stated: Stated
    ) -> list[tuple[Surveyed, Prediction | None]]:
        """Goes on past a scan that fails."""
        if self.model.config.by_patient:
            return self._score_patients(sources, stated)

        def predict(read: tuple[Surveyed, Bag | None]) -> tuple[Surveyed, Prediction | None]:
            found, bag = read
            return found, self.model.predict_bag(bag) if bag else None

        read = partial(self._read, organs=self._organs(sources))
        return map_scans("Predicting", sources, read, predict, for_writing=True)

    def warnings(self, cases: Sequence[Case]) -> dict[str, str]:
        """Warns of each scan that the model has seen, or that is unlike any it has seen."""
        model, found = self.model.config, {}
        seen = set(model.seen_scans)
        for case in cases:
            if case.summary.input_hash in seen:
                found[case.name] = SEEN
            elif how := differences(
                case.summary, self.recipe.windows, model.usual, model.anatomies
            ):
                found[case.name] = f"unlike the training set in {'; '.join(how)}"
        return found

    def _organs(self, sources: Sequence[ScanSource]) -> dict[str, ScanOutlines]:
        if not self.recipe.within:
            return {}
        return {case.name: case.organ for case in self._survey(sources, Stated())[1]}

    def _survey(
        self, sources: Sequence[ScanSource], stated: Stated
    ) -> tuple[list[Surveyed], Sequence[Case]]:
        """Reads every scan before any is scored, to learn whose it is and where its organ lies."""

        def read(source: ScanSource) -> Surveyed:
            found = survey(source, self.settings.reading)
            try:
                if summary := found.summary:
                    embedded = summary.embedded
                    self.model.config.check_input(source.name, embedded.shape if embedded else None)
                    if not embedded:
                        self.recipe.check(source.name, summary)
            except InputError as error:
                return Surveyed(source, None, str(error))
            return found

        surveyed = map_scans("Checking scans", sources, read, lambda found: found)
        readable = [one for one in surveyed if one.summary]
        cases = assemble(readable, None, folds=None, seed=0, stated=stated).cases
        return surveyed, with_organs(cases, self.settings)

    @using_cache()
    def _score_patients(
        self, sources: Sequence[ScanSource], stated: Stated
    ) -> list[tuple[Surveyed, Prediction | None]]:
        surveyed, cases = self._survey(sources, stated)
        found = self.model.predict_cases(cases, self.store, by_patient=True)
        by_name = {case.name: prediction for case, prediction in found.items()}
        return [(one, by_name.get(one.source.name)) for one in surveyed]

    def _read(
        self, source: ScanSource, organs: Mapping[str, ScanOutlines]
    ) -> tuple[Surveyed, Bag | None]:
        release_stranded_memory()
        try:
            if source.embeddings is None:
                scan = source.read(self.settings.reading)
                if organ := organs.get(source.name):
                    scan = replace(scan, organ=paint_volume(organ, scan.pixels.shape))
                return Surveyed(source, summarise(scan)), self.model.bag_of_scan(scan, self.recipe)
            if not (found := survey(source, self.settings.reading)).summary:
                return found, None
            pixels = found.summary.shape[1:]
            return found, self.model.bag_of_embeddings(source.embeddings, source.name, pixels)
        except InputError as error:
            return Surveyed(source, None, str(error)), None
