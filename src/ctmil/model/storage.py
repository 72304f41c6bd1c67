"""A model is saved as two files. Opening them runs no code and needs no network."""

import copy
import json
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ctmil.config.loading import explain
from ctmil.config.settings import OWN_PREFIX, Trunk
from ctmil.errors import InputError
from ctmil.methods import METHODS, method_named
from ctmil.model.config import FORMAT, ModelConfig
from ctmil.model.migration import migrate_config, migrate_weights
from ctmil.networks import Encoder
from ctmil.networks.encoder import IdentityEncoder
from ctmil.runtime.device import seeded
from ctmil.runtime.files import write_json
from ctmil.runtime.tensors import DamagedFileError, read_tensors, write_tensors
from ctmil.training.member import Member

_JSON = "model.json"
_WEIGHTS = "weights.safetensors"


def write_model(folder: Path, config: ModelConfig, members: Sequence[Sequence[Member]]) -> None:
    checksum = write_tensors(folder / _WEIGHTS, _bundle(config, members).state_dict())
    write_json(folder / _JSON, config.model_copy(update={"weights_checksum": checksum}))


def read_model(
    run: Path, device: torch.device, own: nn.Module | None = None
) -> tuple[ModelConfig, list[list[Member]]]:
    """`own` gives the code of a trunk that the user brought."""
    folder = run if (run / _JSON).is_file() else run / "model"
    config, saved_format = _read_config(folder / _JSON, run)
    members = _blank_members(run, config, own)
    bundle, (weights, checksum) = (
        _bundle(config, members),
        _read_weights(folder, config, saved_format),
    )
    try:
        bundle.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2].strip()[:200]
        if own is None:
            raise _other_weights(folder, cause) from None
        raise _other_module(run, config, f"the saved weights do not fit it: {cause}") from None
    saved, found = config.trunk_response, members[0][0].encoder.own_response()
    if saved and not math.dist(found, saved) <= 1e-3 * math.hypot(*saved):
        raise _other_module(run, config, "with the saved weights it gives other features")
    bundle.requires_grad_(False).to(device)
    return config.model_copy(update={"weights_checksum": checksum}), members


def _read_config(path: Path, run: Path) -> tuple[ModelConfig, int]:
    """Returns the content in the present format, and the format in which it was saved."""
    try:
        content = json.loads(path.read_bytes())
        if (saved_format := content["format"]) > FORMAT:
            raise InputError(
                f"{path}: saved in format {saved_format} by a newer ctmil; this one reads "
                f"up to format {FORMAT}. Upgrade ctmil."
            )
        current = migrate_config(content) if saved_format < FORMAT else content
        config = ModelConfig.model_validate(current)
    except OSError:
        raise InputError(
            f"{run}: no {_JSON} here. Give what `ctmil train` wrote, or its model folder."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(f"{path}: damaged ({cause[:200]}). Copy the model again.") from None
    if config.method not in METHODS:
        raise InputError(f"{path}: this ctmil has no method {config.method!r}. Upgrade ctmil.")
    return config, saved_format


def _read_weights(
    folder: Path, config: ModelConfig, saved_format: int
) -> tuple[dict[str, Tensor], str]:
    try:
        saved = read_tensors(folder / _WEIGHTS)
    except DamagedFileError as error:
        raise _other_weights(folder, str(error)[:200]) from None
    if saved_format < FORMAT:
        return migrate_weights(saved.tensors, saved_format, config.method), saved.checksum
    if saved.checksum != config.weights_checksum:
        raise _other_weights(folder, f"they are from another run than {_JSON}")
    return saved.tensors, saved.checksum


def _blank_members(run: Path, config: ModelConfig, own: nn.Module | None) -> list[list[Member]]:
    method = method_named(config.method)(config.architecture)
    first, *others = sorted({number for fold in config.folds for number in fold.encoders})
    with seeded(0):
        blank = _blank_encoder(run, config, own)
        encoders = {first: blank} | {number: copy.deepcopy(blank) for number in others}
        return [
            [
                Member(encoders[number], method.build(blank, len(config.outputs)), tasks)
                for number in fold.encoders
            ]
            for fold in config.folds
            for tasks in [config.tasks(fold.slice_labelled)]
        ]


def _blank_encoder(run: Path, config: ModelConfig, own: nn.Module | None) -> Encoder:
    trunk, recipe = Trunk(**dict(config.trunk), weights="random"), config.preprocessing
    if trunk.own and own is None:
        raise InputError(
            f"{run}: the trunk is your own {trunk.name.removeprefix(OWN_PREFIX)}, and a model "
            "holds no code. In Python, pass that module again as trunk=, with any weights."
        )
    if own is not None and not trunk.own:
        raise InputError(f"{run}: this model was trained without trunk=. Leave it out.")
    if config.embedding_shape:
        return IdentityEncoder(trunk, config.embedding_shape)
    return Encoder(trunk, recipe.channels, recipe.size, own, config.trunk_blueprint)


def _other_weights(folder: Path, cause: str) -> InputError:
    return InputError(
        f"{folder / _WEIGHTS}: damaged, or not the weights of this model ({cause}). "
        "Copy the whole model folder again."
    )


def _other_module(run: Path, config: ModelConfig, cause: str) -> InputError:
    return InputError(
        f"{run}: trunk= is not the {config.trunk.name.removeprefix(OWN_PREFIX)} of training "
        f"({cause}). Pass a module with the same code and arguments."
    )


def _bundle(config: ModelConfig, members: Sequence[Sequence[Member]]) -> nn.ModuleDict:
    """Names each network once, however many members share it."""
    bundle = nn.ModuleDict()
    for position, (fold, of_fold) in enumerate(zip(config.folds, members, strict=True)):
        for index, (number, member) in enumerate(zip(fold.encoders, of_fold, strict=True)):
            bundle[f"encoder_{number}"] = member.encoder
            bundle[f"network_{position}_{index}"] = member.network
    return bundle
