"""Multiple-instance classifiers for CT, from a folder of scans and a table of labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctmil.errors import InputError

if TYPE_CHECKING:
    from ctmil.model import Model, Prediction, load
    from ctmil.scans import Scan, read_scan
    from ctmil.workflows.adapt import adapt
    from ctmil.workflows.cache import cache
    from ctmil.workflows.check import check
    from ctmil.workflows.compare import compare
    from ctmil.workflows.demo import demo
    from ctmil.workflows.evaluate import evaluate
    from ctmil.workflows.export import export
    from ctmil.workflows.predict import predict
    from ctmil.workflows.pretrain import pretrain
    from ctmil.workflows.publishing.reading import load_results
    from ctmil.workflows.train import train
    from ctmil.workflows.view import view

__all__ = [
    "InputError",
    "Model",
    "Prediction",
    "Scan",
    "adapt",
    "cache",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "load",
    "load_results",
    "predict",
    "pretrain",
    "read_scan",
    "train",
    "view",
]

_HOMES = {
    "Model": "model",
    "Prediction": "model",
    "load": "model",
    "load_results": "workflows.publishing.reading",
    "Scan": "scans",
    "read_scan": "scans",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since torch takes seconds to load and not every command needs it."""
    if name not in __all__:
        raise AttributeError(f"module 'ctmil' has no attribute {name!r}")
    return getattr(import_module(f"ctmil.{_HOMES.get(name, f'workflows.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
