"""A model's two files. Opening them runs no code and needs no network."""

import copy
import json
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ctmil.config.loading import explain
from ctmil.config.settings import OWN_PREFIX
from ctmil.errors import InputError
from ctmil.model.description import FORMAT, Description
from ctmil.model.member import Member
from ctmil.networks import Encoder
from ctmil.networks.detector import make_head
from ctmil.networks.encoder import NoEncoder
from ctmil.runtime.device import seeded
from ctmil.runtime.files import write_json
from ctmil.runtime.tensors import DamagedFileError, read_tensors, write_tensors

_JSON = "model.json"
_WEIGHTS = "weights.safetensors"


def write_model(
    folder: Path, description: Description, members: Sequence[Sequence[Member]]
) -> None:
    write_tensors(folder / _WEIGHTS, _bundle(description, members).state_dict())
    write_json(folder / _JSON, description)


def read_model(
    run: Path, device: torch.device, own: nn.Module | None = None
) -> tuple[Description, list[list[Member]]]:
    """`own` gives the code of a trunk that the user brought."""
    folder = run if (run / _JSON).is_file() else run / "model"
    description = _read_description(folder / _JSON, run)
    with seeded(0):
        blank = _blank_encoder(run, description, own)
        blank.quantise()
        numbers = sorted({number for fold in description.folds for number in fold.encoders})
        encoders = {n: copy.deepcopy(blank) if n != numbers[0] else blank for n in numbers}
        outputs = len(description.outputs)
        members = [
            [
                Member(encoders[number], make_head(blank, outputs, description.network))
                for number in fold.encoders
            ]
            for fold in description.folds
        ]
    bundle = _bundle(description, members)
    try:
        weights = read_tensors(folder / _WEIGHTS).tensors
        bundle.load_state_dict(_from_format_1(weights) if description.format == 1 else weights)
    except (DamagedFileError, RuntimeError) as error:
        if own is not None and isinstance(error, RuntimeError):
            cause = str(error).strip().rpartition("\n")[2].strip()[:200]
            raise _other_module(
                run, description, f"the saved weights do not fit it: {cause}"
            ) from None
        raise InputError(
            f"{folder / _WEIGHTS}: damaged, or not the weights of this model "
            f"({str(error)[:200]}). Copy the whole model folder again."
        ) from None
    saved = description.trunk_response
    if saved and not math.dist(blank.own_response(), saved) <= 1e-3 * math.hypot(*saved):
        raise _other_module(run, description, "with the saved weights it gives other features")
    bundle.requires_grad_(False).to(device)
    return description, members


def _from_format_1(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Its overview weighs the means alone, so the deviations get weights of zero."""
    return weights | {
        name: torch.cat([weight, torch.zeros_like(weight)], dim=1)
        for name, weight in weights.items()
        if name.endswith(".overview_weight")
    }


def _blank_encoder(run: Path, description: Description, own: nn.Module | None) -> Encoder:
    trunk, recipe = description.trunk, description.preprocessing
    if trunk.own and own is None:
        raise InputError(
            f"{run}: the trunk is your own {trunk.name.removeprefix(OWN_PREFIX)}, and a model "
            "holds no code. In Python, pass that module again as trunk=, with any weights."
        )
    if own is not None and not trunk.own:
        raise InputError(f"{run}: this model was trained without trunk=. Leave it out.")
    if description.embedding_shape:
        return NoEncoder(trunk, description.embedding_shape)
    return Encoder(
        trunk.model_copy(update={"weights": "random"}), recipe.channels, recipe.size, own
    )


def _other_module(run: Path, description: Description, cause: str) -> InputError:
    return InputError(
        f"{run}: trunk= is not the {description.trunk.name.removeprefix(OWN_PREFIX)} of training "
        f"({cause}). Pass a module with the same code and arguments."
    )


def _read_description(path: Path, run: Path) -> Description:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format") in range(FORMAT + 1, 1000):
            raise InputError(
                f"{path}: saved in format {content['format']} by a newer ctmil; this one reads "
                f"up to format {FORMAT}. Upgrade ctmil."
            )
        return Description.model_validate(content)
    except OSError:
        raise InputError(
            f"{run}: no {_JSON} here. Give what `ctmil train` wrote, or its model folder."
        ) from None
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(f"{path}: damaged ({cause[:200]}). Copy the model again.") from None


def _bundle(description: Description, members: Sequence[Sequence[Member]]) -> nn.ModuleDict:
    """Names each network once, however many members share it."""
    bundle = nn.ModuleDict()
    for position, (fold, of_fold) in enumerate(zip(description.folds, members, strict=True)):
        for index, (number, member) in enumerate(zip(fold.encoders, of_fold, strict=True)):
            bundle[f"encoder_{number}"] = member.encoder
            bundle[f"head_{position}_{index}"] = member.head
    return bundle
