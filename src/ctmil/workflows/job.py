"""Settling what the scans decide, before any network learns."""

from dataclasses import dataclass
from pathlib import Path

from ctmil.cohort import Cohort
from ctmil.config.loading import changed, load_settings
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.model.pretrained import Start, start_encoder
from ctmil.preprocessing.choice import choose_recipe, describe_windows
from ctmil.runtime.device import Runtime
from ctmil.runtime.files import fingerprint
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import digest
from ctmil.training.store import Store
from ctmil.workflows.survey import cohort_fingerprint


@dataclass(frozen=True)
class Job:
    settings: Settings
    """Resolved: they repeat the run."""
    cohort: Cohort
    store: Store
    start: Start

    @property
    def fingerprint(self) -> str:
        weights = digest(self.start.encoder.state_dict())
        return fingerprint(self.settings, cohort_fingerprint(self.cohort), weights)


def plan_job(settings: Settings, cohort: Cohort) -> Job:
    runtime = Runtime.choose(settings.hardware)
    recipe = choose_recipe(settings.preprocessing, [case.summary for case in cohort.cases])
    for case in cohort.cases:
        recipe.check(case.name, case.summary)
    say(describe_windows(recipe))
    trunk = settings.trunk
    start = start_encoder(trunk, recipe, settings.seed)
    actual = start.encoder.settings
    family = {name.partition(".")[0] for name in (actual.name, _default_trunk(settings))}
    if trunk.name.partition(".")[0] not in family:
        raise InputError(
            f"{trunk.weights} is a {actual.name}, not the {trunk.name} of trunk.name. "
            "Leave trunk.name out: the encoder brings its own."
        )
    standardise, validation = settings.network.standardise, settings.validation
    named = trunk.weights in ("pretrained", "random")
    resolved = {
        "preprocessing.windows": recipe.windows,
        "network.standardise": trunk.frozen if standardise is None else standardise,
        "validation.members": validation.members or (validation.inner_folds if trunk.frozen else 1),
        "trunk.name": actual.name,
        "trunk.normalise": actual.normalise,
        "trunk.weights": trunk.weights if named else Path(trunk.weights).absolute(),
    }
    start.encoder.to(runtime.device)
    say(f"{len(cohort.cases)} scans; preset {settings.preset}; trunk {actual.name}; {runtime}.")
    return Job(changed(settings, resolved), cohort, Store(recipe, settings.reading, runtime), start)


def _default_trunk(settings: Settings) -> str:
    return load_settings(settings.preset).trunk.name
