"""Tensors are kept on disk as safetensors, with a checksum."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ctmil.runtime.files import atomic


class DamagedFileError(Exception):
    """The file is missing, cut short or changed."""


@dataclass(frozen=True)
class Saved:
    tensors: dict[str, Tensor]
    details: Any
    checksum: str = ""
    """It is known once the tensors have been read from a file."""


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    hasher = xxhash.xxh3_128(text.encode())
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        hasher.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Makes copies, because safetensors refuses shared storage such as an LSTM's on a GPU."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def write_tensors(path: Path, tensors: Mapping[str, Tensor], details: Any = None) -> str:
    """Returns the checksum."""
    plain = on_cpu(tensors)
    text = json.dumps(details)
    checksum = digest(plain, text)
    with atomic(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(plain, partial, {"ctmil": f"{checksum} {text}"})
        except SafetensorError as error:
            # Only the text tells a full disk from other failures.
            code = re.search(r"os error (\d+)", str(error))
            cause = (int(code[1]), os.strerror(int(code[1]))) if code else (f"{path}: {error}",)
            raise OSError(*cause) from None
        partial.chmod(usual_mode)
    return checksum


def read_tensors(path: Path) -> Saved:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            checksum, _, text = (file.metadata() or {}).get("ctmil", "").partition(" ")
    except (OSError, SafetensorError) as error:
        raise DamagedFileError(str(error)) from None
    if digest(tensors, text) != checksum:
        raise DamagedFileError("its checksum does not match")
    return Saved(tensors, json.loads(text), checksum)


def read_if_whole(path: Path) -> Saved | None:
    """Returns None for a damaged file, which suits work that can be done again."""
    try:
        return read_tensors(path)
    except DamagedFileError:
        return None


def written_by_ctmil(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return "ctmil" in (file.metadata() or {})
    except OSError, SafetensorError:
        return False


def nest(parts: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Joins several groups of tensors into one, for a file."""
    return {f"{name}/{key}": value for name, of in parts.items() for key, value in of.items()}


def unnest(tensors: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
