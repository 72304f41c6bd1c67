"""`pretrain` hands its encoder over in a file, from which a later run can start."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ctmil.config.settings import Trunk
from ctmil.errors import InputError
from ctmil.networks import Encoder
from ctmil.networks.hub import Blueprint
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import seeded
from ctmil.runtime.tensors import (
    DamagedFileError,
    read_tensors,
    write_tensors,
    written_by_ctmil,
)

ENCODER_FILE = "encoder.safetensors"
_FORMAT = 1


@dataclass(frozen=True)
class StartingEncoder:
    encoder: Encoder
    seen_scans: frozenset[str] = frozenset()
    """These are the pixel hashes of the scans on which it was pre-trained."""


def write_encoder(path: Path, encoder: Encoder, seen_scans: Iterable[str]) -> None:
    details = {
        "format": _FORMAT,
        "name": encoder.settings.name,
        "normalise": encoder.settings.normalise,
        "channels": encoder.channels,
        "blueprint": encoder.blueprint and encoder.blueprint.model_dump(),
        "seen_scans": sorted(seen_scans),
    }
    write_tensors(path, encoder.state_dict(), details)


def start_encoder(
    trunk: Trunk, recipe: Recipe, seed: int, own: nn.Module | None = None
) -> StartingEncoder:
    """A pre-trained encoder brings its own `name` and `normalise`: see `encoder.settings`."""
    path = Path(trunk.weights)
    path = path / ENCODER_FILE if path.is_dir() else path
    with seeded(seed):
        if trunk.weights in ("pretrained", "random") or not (
            own is not None or path.name == ENCODER_FILE or written_by_ctmil(path)
        ):
            return StartingEncoder(Encoder(trunk, recipe.channels, recipe.size, own))
        try:
            return _read_encoder(path, trunk, recipe, own)
        except (DamagedFileError, RuntimeError) as error:
            raise InputError(
                f"{path}: not a whole encoder for these settings ({str(error)[:200]}). "
                "Give trunk.weights the folder that `ctmil pretrain` wrote."
            ) from None


def _read_encoder(
    path: Path, trunk: Trunk, recipe: Recipe, own: nn.Module | None
) -> StartingEncoder:
    saved = read_tensors(path)
    details = saved.details or {}
    if details.get("format") != _FORMAT:
        raise DamagedFileError("it is another kind of file, or from a newer ctmil")
    if details["channels"] != recipe.channels:
        raise InputError(
            f"{path}: the encoder was pre-trained on {details['channels']} window(s), and this "
            f"run has {recipe.channels}. Give --window as for `ctmil pretrain`."
        )
    brought = {"name": details["name"], "normalise": details["normalise"], "weights": "random"}
    if (trunk := trunk.model_copy(update=brought)).own != (own is not None):
        remedy = "In Python, pass that module as trunk=" if trunk.own else "Leave out trunk="
        raise InputError(f"{path}: the encoder is a {trunk.name}. {remedy}.")
    blueprint = Blueprint(**details["blueprint"]) if details.get("blueprint") else None
    encoder = Encoder(trunk, recipe.channels, recipe.size, own, blueprint)
    # A module's signature is that of its code at this size, which the file need not share.
    signature = {k: v for k, v in encoder.state_dict().items() if k == "trunk.signature"}
    encoder.load_state_dict(saved.tensors | signature)
    return StartingEncoder(encoder, frozenset(details["seen_scans"]))
