"""A run starts from a named trunk, from the user's own module, or from embeddings."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ctmil.cohort import Cohort
from ctmil.config.loading import changed, flatten, load_settings, values_without_map
from ctmil.config.settings import EMBEDDINGS, OWN_PREFIX, Settings, Trunk
from ctmil.errors import InputError
from ctmil.methods.pcrl.storage import StartingEncoder, start_encoder
from ctmil.networks.encoder import IdentityEncoder
from ctmil.networks.own import OwnTrunk
from ctmil.preprocessing.choice import describe_windows
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime
from ctmil.runtime.files import fingerprint
from ctmil.runtime.memory import keep_freed_memory
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import digest
from ctmil.scans.embeddings import describe_shape
from ctmil.training.sources import BagSource, CachedFeatures, Embeddings, Images
from ctmil.training.store import Store
from ctmil.workflows.ingest.survey import cohort_fingerprint, recipe_for


@dataclass(frozen=True)
class Start:
    settings: Settings
    """Their windows and trunk are settled, and they suit the source."""
    source: BagSource
    seen_scans: frozenset[str]
    """These are the pixel hashes of the scans on which the encoder was pre-trained."""


def open_source(
    settings: Settings, given: Collection[str], cohort: Cohort, own: nn.Module | None = None
) -> Start:
    """`given` are the keys that the user set, which no default replaces."""
    keep_freed_memory()
    runtime, recipe = Runtime.choose(settings.hardware), recipe_for(settings, cohort)
    shape = cohort.embedding_shape
    say(f"Each slice is given as {describe_shape(shape)}." if shape else describe_windows(recipe))
    settings, start = choose_encoder(settings, given, cohort, recipe, own)
    say(f"{len(cohort.cases)} scans; running on {runtime}.")
    kind = Embeddings if shape else CachedFeatures if settings.trunk.frozen else Images
    store = Store(recipe, settings.reading, runtime)
    source = kind(cohort.cases, store, start.encoder.to(runtime.device))
    settings = changed(settings, {"preprocessing.windows": recipe.windows})
    return Start(settings, source, start.seen_scans)


def run_fingerprint(settings: Settings, cohort: Cohort, source: BagSource) -> str:
    """It changes with all that decides what a run's networks learn, beyond rounding."""
    weights = digest(source.encoder.state_dict())
    decisive = settings.without_hardware().model_dump(exclude={"threshold"})
    return fingerprint(decisive, cohort_fingerprint(cohort), weights)


def choose_encoder(
    settings: Settings,
    given: Collection[str],
    cohort: Cohort,
    recipe: Recipe,
    own: nn.Module | None,
) -> tuple[Settings, StartingEncoder]:
    if cohort.embedding_shape is None and own is None:
        return _named(settings, recipe)
    if cohort.embedding_shape is None:
        return _own(settings, given, recipe, own)
    if settings.pretraining.steps or settings.trunk.weights not in ("pretrained", "random"):
        raise InputError("Embeddings take no pre-training and no trunk.weights. Leave them out.")
    if own is not None:
        raise InputError("Embeddings need no trunk. Leave out trunk=, or give the scans.")
    trunk = Trunk(name=EMBEDDINGS, normalise=False)
    unused = {"training.mirror": False, **flatten({"trunk": trunk.model_dump()})}
    encoder = IdentityEncoder(trunk, cohort.embedding_shape)
    return _without_map(settings, given, unused), StartingEncoder(encoder)


def _named(settings: Settings, recipe: Recipe) -> tuple[Settings, StartingEncoder]:
    trunk = settings.trunk
    if trunk.own or trunk.name == EMBEDDINGS:
        missing = "pass that module as trunk= in Python" if trunk.own else "give those as SCANS"
        raise InputError(f"These settings are for {trunk.name}: {missing}, or set trunk.name.")
    start = start_encoder(trunk, recipe, settings.seed)
    actual, default = start.encoder.settings, load_settings(settings.preset).trunk
    if trunk.name.partition(".")[0] not in {
        one.name.partition(".")[0] for one in (actual, default)
    }:
        raise InputError(
            f"{trunk.weights} is a {actual.name}, not the {trunk.name} of trunk.name. "
            "Leave trunk.name out: the encoder brings its own."
        )
    resolved = {
        "trunk.name": actual.name,
        "trunk.normalise": actual.normalise,
        "trunk.weights": _weights(trunk),
    }
    return changed(settings, resolved), start


def _own(
    settings: Settings, given: Collection[str], recipe: Recipe, own: nn.Module | None
) -> tuple[Settings, StartingEncoder]:
    weights = "pretrained" if settings.trunk.weights == "random" else _weights(settings.trunk)
    trunk = {"name": OWN_PREFIX + type(own).__name__, "weights": weights, "normalise": False}
    settings = changed(settings, {"trunk": trunk})
    start = start_encoder(settings.trunk, recipe, settings.seed, own)
    if start.encoder.map_shape == (1, 1):
        settings = _without_map(settings, given, {"trunk.fine_map": False})
        start = start_encoder(settings.trunk, recipe, settings.seed, own)
    assert isinstance(start.encoder.trunk, OwnTrunk)
    if (
        settings.pretraining.steps or not settings.trunk.frozen
    ) and not start.encoder.trunk.learns():
        raise InputError(
            "trunk= cannot be fine-tuned or pre-trained, as no gradient reaches a parameter of it. "
            "Remove its no_grad or detach, or train with trunk.frozen=true."
        )
    return settings, start


def _weights(trunk: Trunk) -> str | Path:
    named = trunk.weights in ("pretrained", "random")
    return trunk.weights if named else Path(trunk.weights).absolute()


def _without_map(settings: Settings, given: Collection[str], forced: dict[str, Any]) -> Settings:
    instead = values_without_map(settings.preset).items()
    return changed(settings, {key: value for key, value in instead if key not in given} | forced)
