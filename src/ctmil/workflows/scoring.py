"""Applying a saved model to scans, for `predict` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ctmil.cohort import Case, Cohort, Surveyed
from ctmil.config.loading import changed
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.evaluation.novelty import differences
from ctmil.model import Model, Prediction, load
from ctmil.model.cells import even_placement
from ctmil.preprocessing.placement import Placement
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.files import fingerprint
from ctmil.runtime.memory import release_stranded_memory
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import say, track
from ctmil.runtime.ranks import ranks
from ctmil.scans import ScanSource, summarise
from ctmil.scans.embeddings import read_embeddings
from ctmil.training.store import Store
from ctmil.workflows.calling.options import changes_from
from ctmil.workflows.intake.survey import refuse_unfit, survey

SEEN = "in the training set"


@dataclass(frozen=True)
class Scorer:
    model: Model
    recipe: Recipe
    settings: Settings
    """Only how scans and tables are read: the model decides the rest."""

    @classmethod
    def open(cls, run: Path, options: Mapping[str, Any], own: nn.Module | None) -> "Scorer":
        changes = changes_from({**options, "window": None})
        only = ["hardware", "reading", "table", "skip_unreadable"]
        settings = changed(Settings(), changes, only)
        model = load(run, set={"hardware": dict(settings.hardware)}, trunk=own)
        inherited: dict[str, Any] = {"task": model.description.task}
        if model.description.series and "reading.series" not in changes:
            inherited["reading.series"] = model.description.series
            say(f'Series: {model.description.series!r}, as in training. --series "" lifts this.')
        window = options.get("window") or [None]
        if not isinstance(window, str) and len(window) > 1:
            raise InputError("Give --window once: 8-bit images hold one window.")
        recipe = model.recipe(window if isinstance(window, str) else window[0])
        return cls(model, recipe, changed(settings, inherited))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.model.description, self.recipe, self.settings)

    @property
    def store(self) -> Store:
        return Store(self.recipe, self.settings.reading, self.model.runtime)

    def refuse_unfit(self, cohort: Cohort) -> None:
        self.model.description.check_input(cohort.cases[0].name, cohort.embedding_shape)
        refuse_unfit(self.recipe, cohort)

    def score_cases(self, cases: Sequence[Case]) -> list[Prediction]:
        """Through the cache, where checking left their images. Only the first rank gets any."""
        own = ranks().share(cases)
        stored = track(prefetch(self.store.image, own), "Predicting", len(own))
        predictions = (self.model.predict_inputs(one.read(), one.placement) for one in stored)
        return ranks().join(predictions, first_only=True)

    def score(self, sources: Sequence[ScanSource]) -> tuple[list[Surveyed], dict[str, Prediction]]:
        """Goes on past a scan that fails. Only the first rank gets the results."""
        own = ranks().share(sources)
        results = ranks().join(
            (
                (found, prepared and self.model.predict_inputs(*prepared))
                for found, prepared in track(prefetch(self._prepare, own), "Predicting", len(own))
            ),
            first_only=True,
        )
        predictions = {found.source.name: scored for found, scored in results if scored}
        return [found for found, _ in results], predictions

    def warnings(self, cases: Sequence[Case]) -> dict[str, str]:
        """For each scan that the model has seen, or that is unlike any it has seen."""
        model, found = self.model.description, {}
        seen = set(model.seen_scans)
        for case in cases:
            if case.summary.input_hash in seen:
                found[case.name] = SEEN
            elif how := differences(
                case.summary, self.recipe.windows, model.usual, model.anatomies
            ):
                found[case.name] = f"unlike the training set in {'; '.join(how)}"
        return found

    def _prepare(self, source: ScanSource) -> tuple[Surveyed, tuple[Tensor, Placement] | None]:
        release_stranded_memory()
        check_input = self.model.description.check_input
        try:
            if source.embeddings is None:
                check_input(source.path, None)
                scan = source.read(self.settings.reading)
                prepared = self.recipe.prepare(scan)
                images = torch.from_numpy(prepared.images)
                return Surveyed(source, summarise(scan)), (images, prepared.placement)
            found = survey(source, self.settings.reading)
            if not (found.summary and found.summary.embedded):
                return found, None
            check_input(source.name, found.summary.embedded.shape)
            values = torch.from_numpy(read_embeddings(source.embeddings, source.name))
            return found, (values, even_placement(values.shape[1:3], found.summary.shape[1:]))
        except InputError as error:
            return Surveyed(source, None, str(error)), None
