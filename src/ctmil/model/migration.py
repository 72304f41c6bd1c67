"""Models of formats 1 and 2 are brought to the present format as they are opened."""

import re
from typing import Any

import torch
from torch import Tensor

from ctmil.model.config import TrunkConfig


def migrate_config(old: dict[str, Any]) -> dict[str, Any]:
    """Those formats stored whole sections of the settings, and treated all classes alike."""
    new = {key: value for key, value in old.items() if key not in ("network", "slice_labelled")}
    return new | {
        "format": 3,
        "trunk": {key: old["trunk"][key] for key in TrunkConfig.model_fields},
        "method": old["network"]["pooling"],
        "architecture": old["network"] | {"legacy": True},
        "smooth_slices": old["network"]["smooth_slices"],
        "backgrounds": [None] * len(old["targets"]),
        "folds": [fold | {"slice_labelled": old["slice_labelled"]} for fold in old["folds"]],
    }


def migrate_weights(old: dict[str, Tensor], old_format: int, method: str) -> dict[str, Tensor]:
    new = {}
    for name, weight in old.items():
        if old_format == 1 and name.endswith(".overview_weight"):
            # Its overview weighed the means alone, so the deviations get weights of zero.
            weight = torch.cat([weight, torch.zeros_like(weight)], dim=1)
        inner = "" if method == "detector" else "head."
        name = re.sub(r"^head_(\d+_\d+)\.", rf"network_\1.{inner}", name)
        # An int8 trunk's weights were saved in floating point, which is how they now run.
        if not name.endswith(".int8.scales"):
            new[name.replace(".head.lstm.", ".head.context.0.")] = weight
    return new
