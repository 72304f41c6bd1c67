"""A trunk named `hf-hub:OWNER/NAME` is a timm model on Hugging Face."""

import json
from pathlib import Path

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from pydantic import JsonValue, field_validator

from ctmil.config.inputs import Section
from ctmil.errors import InputError

PREFIX = "hf-hub:"
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Blueprint(Section):
    """It builds such a trunk without the hub, so a saved model keeps it."""

    architecture: str
    arguments: dict[str, JsonValue]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @field_validator("architecture")
    @classmethod
    def _known_to_timm(cls, name: str) -> str:
        if not timm.is_model(name):
            raise ValueError(f"this release of timm has no {name!r}")
        return name

    @field_validator("arguments")
    @classmethod
    def _naming_no_file(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if any(key.startswith(("pretrained", "checkpoint_path", "cache_dir")) for key in arguments):
            raise ValueError("they may not name a file to load")
        return arguments


def fetch_blueprint(name: str) -> Blueprint:
    config = json.loads(Path(_fetch(name, ["config.json"])).read_bytes())
    if "architecture" not in config:
        raise InputError(
            f"{name} is not a timm model. Load it in Python, and pass the module as trunk=."
        )
    details = config.get("pretrained_cfg", config)
    channels = {"in_chans": details.get("input_size", [3])[0]}
    return Blueprint(
        architecture=config["architecture"],
        arguments=channels | config.get("model_args", {}),
        mean=details["mean"],
        deviation=details["std"],
    )


def fetch_weights(name: str) -> str:
    return _fetch(name, list(_WEIGHTS))


def _fetch(name: str, files: list[str]) -> str:
    """Returns the path of one of the files. The hub is asked only if none is cached."""
    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    for file in files:
        if isinstance(
            cached := try_to_load_from_cache(repository, file, None, revision or None), str
        ):
            return cached
    try:
        return hf_hub_download(repository, files[0], revision=revision or None)
    except EntryNotFoundError:
        if len(files) == 1:
            raise
        return _fetch(name, files[1:])
