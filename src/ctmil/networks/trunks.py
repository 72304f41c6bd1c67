"""Trunks are built by name. Each takes three channels and returns its stages, finest first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import timm
import torchvision
from huggingface_hub import try_to_load_from_cache
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import load_state_dict
from torch import Tensor, nn

from ctmil.errors import InputError, nearest
from ctmil.networks import hub

# The index after each stage's last layer, and the stride there.
_TORCHVISION_STAGES = {
    "alexnet": {2: 4, 5: 8, 12: 16, 13: 32},
    "googlenet": {1: 2, 4: 4, 7: 8, 13: 16, 16: 32},
}


@dataclass(frozen=True)
class Built:
    network: nn.Module
    stride: float
    """It is that of the last stage, in pixels."""
    grey_mean: float = mean(IMAGENET_DEFAULT_MEAN)
    grey_deviation: float = mean(IMAGENET_DEFAULT_STD)
    blueprint: hub.Blueprint | None = None


class Stages(nn.ModuleList):
    def forward(self, images: Tensor) -> list[Tensor]:
        maps = []
        for stage in self:
            images = stage(images)
            maps.append(images)
        return maps


def build_trunk(
    name: str, weights: str, side: int, blueprint: hub.Blueprint | None = None
) -> Built:
    """`weights` is `pretrained`, `random` or a file; `side` is that of the input in pixels."""
    if weights not in ("pretrained", "random") and not Path(weights).is_file():
        raise InputError(
            f"trunk.weights: there is no file {weights}. "
            "Give a file, the output of `ctmil pretrain`, `pretrained` or `random`."
        )
    if name == "lenet":
        if weights not in ("pretrained", "random"):
            raise InputError("LeNet takes no weights file. Use --set trunk.weights=random.")
        return Built(_lenet(side), side)
    on_hub = name.startswith(hub.PREFIX)
    if not (on_hub or name in _TORCHVISION_STAGES or timm.is_model(name)):
        known = [*timm.list_models(), *_TORCHVISION_STAGES, "lenet"]
        raise InputError(f"trunk.name: there is no trunk {name!r}. {nearest(name, known)}")
    try:
        if name in _TORCHVISION_STAGES:
            return _from_torchvision(name, weights)
        if on_hub:
            return _from_hub(name, weights, side, blueprint or hub.fetch_blueprint(name))
        return _from_timm(name, weights, side)
    except InputError, MemoryError:
        raise
    # Each kind of proxy and of damaged file fails with an error of another library.
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        if weights == "pretrained":
            raise InputError(
                f"The pretrained weights of {name} could not be fetched ({cause}). Download them "
                "on another machine and pass the local file with --set trunk.weights=FILE."
            ) from None
        raise InputError(f"{name} cannot be built with the weights {weights} ({cause}).") from None


def _lenet(side: int) -> Stages:
    """It is the LeNet of Ilse et al. (2018). There are no pretrained weights for it."""
    if side > 128:
        raise InputError("LeNet is for patches. Use --preset patch-mil, or set trunk.patch_size.")
    inner_side = ((side - 4) // 2 - 4) // 2
    return Stages(
        [
            nn.Sequential(nn.Conv2d(3, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
            nn.Sequential(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
            # The linear layer, as a convolution that covers its whole input.
            nn.Sequential(nn.Conv2d(50, 500, inner_side), nn.ReLU()),
        ]
    )


def _from_torchvision(name: str, weights: str) -> Built:
    options = {"aux_logits": True, "init_weights": False} if name == "googlenet" else {}
    named = "DEFAULT" if weights == "pretrained" else None
    network = torchvision.models.get_model(name, weights=named, **options)
    if weights == "random":
        for module in network.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
    layers: Sequence[nn.Module] = list(getattr(network, "features", network).children())
    ends = _TORCHVISION_STAGES[name]
    stages = Stages(nn.Sequential(*layers[start:end]) for start, end in pairwise([0, *ends]))
    if weights not in ("pretrained", "random"):
        offered, heads = load_state_dict(weights).items(), ("aux", "classifier", "fc")
        network.load_state_dict({k: v for k, v in offered if not k.startswith(heads)}, strict=False)
        _refuse_partial_load(stages, weights)
    stride = max(ends.values())
    return Built(stages, stride, 0.5, 0.5) if name == "googlenet" else Built(stages, stride)


def _from_hub(name: str, weights: str, side: int, blueprint: hub.Blueprint) -> Built:
    file = hub.fetch_weights(name) if weights == "pretrained" else weights
    built = _from_timm(blueprint.architecture, file, side, **blueprint.arguments)
    # A model that was made for CT may read one channel. Each of three then gets a third of it.
    for layer in built.network.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == 1:
            layer.weight = nn.Parameter(layer.weight.detach().repeat(1, 3, 1, 1) / 3)
            layer.in_channels = 3
    grey = {"grey_mean": mean(blueprint.mean), "grey_deviation": mean(blueprint.deviation)}
    return Built(built.network, built.stride, blueprint=blueprint, **grey)


def _from_timm(name: str, weights: str, side: int, /, **arguments: Any) -> Built:
    config = timm.get_pretrained_cfg(name, allow_unregistered=True)
    sized: dict[str, Any] = {"img_size": side} if config and config.fixed_input_size else {}
    local = weights not in ("pretrained", "random")
    file = weights if local else None
    if weights == "pretrained" and config and config.hf_hub_id and not config.hf_hub_filename:
        # Left to itself, timm asks the hub every time whether the cached file is still the newest.
        cached = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
        file = cached if isinstance(cached, str) else None
    network: Any = timm.create_model(
        name,
        pretrained=weights != "random",
        pretrained_cfg_overlay={"file": file, "custom_load": False} if file else None,
        features_only=True,
        **arguments | sized,
    )
    if local:
        _refuse_partial_load(network, weights)
    details = network.pretrained_cfg
    stride = network.feature_info.reduction()[-1]
    return Built(network, stride, mean(details["mean"]), mean(details["std"]))


def _refuse_partial_load(network: nn.Module, weights: str) -> None:
    """A trunk is loaded leniently, having no classifier, and what the file lacks stays random."""

    def mark(tensor: Tensor) -> tuple[float, ...]:
        return (tensor.numel(), *tensor.flatten()[:4].tolist())

    offered = {mark(tensor) for tensor in load_state_dict(weights).values()}
    for name, parameter in network.named_parameters():
        if parameter.dim() > 1 and name.endswith("weight") and mark(parameter) not in offered:
            raise RuntimeError(f"the file has nothing for {name}")
