"""Each method has a folder, which holds its settings, network, fitting and Methods text.

This file and the `settings` modules do not import torch, so that `ctmil check` need not either.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctmil.methods.method import Method

METHODS = {
    "detector": "dense.method:DenseMethod",
    "attention": "attention.method:AttentionMethod",
    "mean": "attention.method:MeanMethod",
    "max": "attention.method:MaxMethod",
    "transformer": "attention.transformer:TransformerMethod",
}
"""Each value of `network.pooling` names a method, which is imported when it is first used."""


def method_named(name: str) -> type[Method]:
    method: type[Method] = resolve_name(f"{__name__}.{METHODS[name]}")
    return method
