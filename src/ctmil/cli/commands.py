"""The commands."""

import atexit
import gc
import io
import sys
from importlib import metadata
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from typer.core import TyperCommand, TyperGroup

import ctmil
from ctmil.cli import parameters as given
from ctmil.cli.parameters import LABELS, OPTIONS, OUT, PRESET, RUN, SCANS, argument, option
from ctmil.errors import InputError
from ctmil.runtime.ranks import failed_first, is_first_process


class _BareFlags:
    """A flag takes no value, so the help shows no type beside it."""

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(_BareFlags, TyperGroup): ...


class _Command(_BareFlags, TyperCommand): ...


app = typer.Typer(
    cls=_Group,
    help="Multiple-instance classifiers for CT. A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    # A pretty traceback can show local variables, and those can hold DICOM headers.
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ctmil {metadata.version('ctmil')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: bool = typer.Option(
        False, "--version", help="Show the version and exit.", callback=_show_version, is_eager=True
    ),
) -> None:
    # Redirected output on Windows is in a code page that lacks most of the letters in a table.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _load(name: str) -> Any:
    """Torch brings a million lasting objects, which the garbage collector need never look at."""
    gc.disable()
    try:
        return getattr(ctmil, name)
    finally:
        gc.freeze()
        gc.enable()
        if "triton" in sys.modules:
            # It prints a page about leaks unless its objects are collected at the exit.
            atexit.register(gc.unfreeze)


def _command(name: str, help: str, example: str, *parameters: Parameter) -> None:
    def run(**values: Any) -> None:
        try:
            result = _load(name)(**{k: v for k, v in values.items() if v is not None})
        except (InputError, OSError) as error:
            if failed_first():
                typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None
        if is_first_process():
            Console().print(result.summary(), crop=False)
        raise typer.Exit(0 if result.ok else 1)

    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, cls=_Command, help=f"{help}\n\nExample: ctmil {name} {example}")(run)


_command(
    "demo",
    "Write a phantom cohort, check it and train on it.",
    "--out ctmil-demo",
    option("out", Path, "A new or empty folder.", "ctmil-demo"),
    given.SEED,
    given.SET,
)
_command(
    "check",
    "Show what will be read, and every problem, before any training.",
    "scans labels.xlsx --label bleed",
    SCANS,
    argument("labels", LABELS.default.help, required=False),
    option("out", Path, "A folder for the contact sheet, which otherwise goes to the cache."),
    PRESET,
    *given.TRAINING_OPTIONS,
    *given.REPORT_OPTIONS,
)
_command(
    "train",
    "Cross-validate, save the model and write the report.",
    "scans labels.xlsx --label bleed --out run",
    SCANS,
    LABELS,
    OUT,
    PRESET,
    *given.TRAINING_OPTIONS,
    *given.REPORT_OPTIONS,
)
_command(
    "predict",
    "Apply a model to new scans.",
    "run new-scans --out predictions",
    RUN,
    SCANS,
    OUT,
    *given.SCAN_OPTIONS,
    given.TABLE,
    given.THRESHOLD,
    given.WITHIN,
    given.REPORT,
    *given.MAP_OPTIONS,
)
_command(
    "evaluate",
    "Test a model on other labelled scans, with its own threshold.",
    "run other-scans other-labels.xlsx --out external",
    RUN,
    SCANS,
    LABELS,
    OUT,
    *given.LABEL_OPTIONS,
    given.TABLE,
    given.THRESHOLD,
    given.WITHIN,
    *given.REPORT_OPTIONS,
)
_command(
    "view",
    "Look at every scan of a run in the browser, and correct its labels.",
    "run",
    argument("run", "The folder that train, evaluate or predict wrote."),
    argument("scans", "The folder of scans, if it has moved.", required=False),
    option("port", int, "The port on 127.0.0.1. A free one if not given."),
    option("no_browser", bool, "Only print the link.", False),
)
_command(
    "adapt",
    "Fit a model to another hospital, from 20 or more labelled scans.",
    "run local-scans local-labels.xlsx --out adapted",
    RUN,
    SCANS,
    LABELS,
    OUT,
    option("calibration_only", bool, "Leave the networks alone, which is far quicker.", False),
    *given.LABEL_OPTIONS,
    given.TABLE,
    given.FOLD_COLUMN,
    given.SEED,
    given.THRESHOLD,
    given.WITHIN,
    *(one for one in given.REPORT_OPTIONS if one.name != "covariate"),
)
_command(
    "pretrain",
    "Pre-train an encoder on unlabelled scans with PCRL.",
    "scans --out encoder",
    SCANS,
    OUT,
    option("exclude", Path, "A table: what is positive in any --label column is left out."),
    PRESET,
    *OPTIONS,
)
_command(
    "compare",
    "Run presets, sweeps or a paper's grid on the same folds.",
    "scans labels.xlsx --label bleed --learning-curve --out curve",
    SCANS,
    LABELS,
    OUT,
    *given.COMPARE_OPTIONS,
    *given.CONTRAST_OPTIONS,
    *given.TRAINING_OPTIONS,
)
_command(
    "export",
    "Write a model as one ONNX file.",
    "run --out model.onnx",
    RUN,
    option("out", Path, "A new file, such as model.onnx, or an earlier export.", ...),
)
_command(
    "cache",
    "Show what the cache holds, or clear it.",
    "--clear",
    option("clear", bool, "Remove all that no running job uses.", False),
)


def main() -> None:
    app(prog_name="ctmil")
