"""Settling what the scans decide, before any network learns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from ctmil.cohort import Cohort
from ctmil.config.loading import changed
from ctmil.config.settings import EMBEDDINGS, Settings
from ctmil.model.pretrained import Start
from ctmil.preprocessing.choice import describe_windows
from ctmil.runtime.device import Runtime
from ctmil.runtime.files import fingerprint
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import digest
from ctmil.runtime.workers import side_by_side
from ctmil.scans.embeddings import describe_shape
from ctmil.training.store import Store
from ctmil.wording import counted
from ctmil.workflows.fitting.starting import choose_start
from ctmil.workflows.intake.survey import cohort_fingerprint, recipe_for

Item = TypeVar("Item")
Result = TypeVar("Result")

_STEPS = (150, 1500)
_EPOCHS = 14
_SPOTTER_STEPS = (400, 1500)
_PLANTED_SLICES = 2500


@dataclass(frozen=True)
class Job:
    settings: Settings
    """Resolved: they repeat the run."""
    cohort: Cohort
    store: Store
    start: Start
    own: nn.Module | None = None
    """The user's trunk, which is only ever copied."""

    @property
    def fingerprint(self) -> str:
        weights = digest(self.start.encoder.state_dict())
        return fingerprint(self.settings, cohort_fingerprint(self.cohort), weights)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """A trunk or a GPU is best given one thing at a time."""
        if self.settings.trunk.frozen and self.store.runtime.device.type == "cpu":
            return side_by_side(work, items)
        return [work(item) for item in items]


def plan_job(settings: Settings, cohort: Cohort, own: nn.Module | None = None) -> Job:
    runtime, recipe = Runtime.choose(settings.hardware), recipe_for(settings, cohort)
    shape = cohort.embedding_shape
    say(f"Each slice is given as {describe_shape(shape)}." if shape else describe_windows(recipe))
    settings, start = choose_start(settings, cohort, recipe, own)
    resolved = _open_choices(settings, cohort) | {"preprocessing.windows": recipe.windows}
    start.encoder.quantise()
    start.encoder.to(runtime.device)
    say(f"{len(cohort.cases)} scans; running on {runtime}.")
    store = Store(recipe, settings.reading, runtime)
    return Job(changed(settings, resolved), cohort, store, start, own)


def _open_choices(settings: Settings, cohort: Cohort) -> dict[str, Any]:
    """Values for the settings that have none. They depend on no label's value."""
    network, training, validation = settings.network, settings.training, settings.validation
    frozen, cases = settings.trunk.frozen, cohort.cases
    slices = sum(case.summary.shape[0] for case in cases)
    labelled = [case for case in cases if case.slice_labels is not None]
    batches = sum(case.summary.shape[0] for case in labelled) / training.slices_per_step
    batches += (len(cases) - len(labelled)) / training.scans_per_step
    learned_from = (1 - 1 / len(cohort.fold_names or range(5))) * (1 - 1 / validation.inner_folds)
    batches *= learned_from
    steps = min(max(_EPOCHS * batches, _STEPS[0]), _STEPS[1])
    planted = min(slices, _PLANTED_SLICES) / len(cases)
    # A run that is cut short, or of small images, is a trial, and should be over soon.
    effort = min(
        1, (training.epochs or _EPOCHS) / _EPOCHS, (settings.preprocessing.size / 256) ** 3
    )
    spotter_steps = effort * min(max(slices, _SPOTTER_STEPS[0]), _SPOTTER_STEPS[1])
    detector = network.pooling == "detector"
    spotter = detector and network.spotter and training.planted_per_scan != 0
    choices = {
        "training.spotter_steps": (
            training.spotter_steps,
            math.ceil(spotter_steps) if spotter else None,
        ),
        "network.spotter": (None, spotter),
        "network.standardise": (network.standardise, frozen),
        "validation.members": (validation.members, validation.inner_folds if frozen else 1),
        "training.epochs": (training.epochs, max(2, round(steps / batches))),
        "training.planted_per_scan": (training.planted_per_scan, math.ceil(planted) * detector),
    }
    return {key: chosen if given is None else given for key, (given, chosen) in choices.items()}


def describe_plan(settings: Settings) -> str:
    training = settings.training
    parts = [
        f"{'frozen' if settings.trunk.frozen else 'fine-tuned'} {settings.trunk.name}",
        f"{settings.preprocessing.size} pixels",
        f"pooling by {settings.network.pooling}",
        f"{counted(settings.validation.members or 1, 'network')} a fold",
        counted(training.epochs or 1, "epoch"),
    ]
    if settings.trunk.name == EMBEDDINGS:
        parts[:2] = [EMBEDDINGS]
    if training.planted_per_scan:
        parts.append(f"{training.planted_per_scan} planted lesions a scan")
    if settings.network.spotter:
        parts.append(f"{counted(training.spotter_steps or 1, 'step')} for the spotter")
    return f"Plan ({settings.preset}): {', '.join(parts)}."
