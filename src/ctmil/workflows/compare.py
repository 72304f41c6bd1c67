"""`ctmil compare` runs several recipes on the same folds, over several seeds."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Unpack

import pandas as pd
import xxhash
from torch import nn

from ctmil.cohort import Cohort, read_labels
from ctmil.cohort.combining import combine_targets
from ctmil.cohort.table import TableLike
from ctmil.config.grids import Variant, list_variants
from ctmil.config.loading import changed, given_values, load_settings
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.evaluation.runs import read_run_table
from ctmil.methods.pcrl.storage import ENCODER_FILE
from ctmil.report.learning import write_learning_curve
from ctmil.report.text import Summary
from ctmil.runtime.cache import using_cache
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import digest
from ctmil.scans.embeddings import Inputs
from ctmil.training.checkpoint import Checkpoints
from ctmil.validation import make_folds
from ctmil.workflows.command import command
from ctmil.workflows.extras import CompareOptions, ContrastOptions, split_extras
from ctmil.workflows.ingest.columns import labelled_columns
from ctmil.workflows.ingest.covariates import new_covariates
from ctmil.workflows.ingest.rivals import read_rivals
from ctmil.workflows.ingest.survey import admit, cohort_fingerprint, gather, recipe_for
from ctmil.workflows.options import PathLike, changes_from, further_tables
from ctmil.workflows.planning import plan_experiment
from ctmil.workflows.publishing.comparison import Run, summarise, write_comparison
from ctmil.workflows.publishing.tables import write_csv
from ctmil.workflows.starting import choose_encoder
from ctmil.workflows.train import run_experiment, write_tables

_DEFAULT_SEEDS = 3


@dataclass(frozen=True)
class Compared:
    out: Path
    table: pd.DataFrame = field(repr=False)
    ok: bool = True

    def summary(self) -> Summary:
        return Summary(summarise(self.table), [f"Results: {self.out / 'comparison.md'}"])


@command(resumes=True)
def compare(
    scans: Inputs,
    labels: TableLike,
    *,
    out: PathLike,
    presets: Sequence[str] = (),
    sweep: Sequence[str] | str = (),
    grid: PathLike | None = None,
    seeds: int | None = None,
    encoder: PathLike | None = None,
    learning_curve: bool = False,
    trunk: nn.Module | None = None,
    **options: Unpack[CompareOptions],
) -> Compared:
    """Differences are from the first recipe of each task. Finished runs are not made again.

    `preset` takes a list like `presets`, or one name that all the recipes share.
    `sweep` holds `KEY=A,B,C`; `grid` is a ready-made grid's name or a TOML file; `encoder` is the
    output of `pretrain`, for the rows of a grid that need one. `trunk` replaces the trunk of
    every recipe. `learning_curve` trains each recipe on four shares of its training patients.
    """
    folder, seeds = Path(out), _DEFAULT_SEEDS if seeds is None else seeds
    refuse_if_taken(folder)
    if seeds < 1:
        raise InputError("--seeds is how many seeds to run, and must be at least 1.")
    if not isinstance(preset := options.get("preset") or "", str):
        presets, options["preset"] = preset, None
    extras, rest = split_extras(options, ContrastOptions)
    variants = list_variants(presets, sweep, grid, encoder, learning_curve)
    given = {variant.name: _given(variant, rest) for variant in variants}
    recipes = {
        v.name: _settings(v.preset or options.get("preset"), given[v.name]) for v in variants
    }
    first = next(iter(recipes.values()))
    if len({_inputs(settings) for settings in recipes.values()}) > 1:
        raise InputError(
            "Recipes can be compared only on the same scans, labels and folds: the table, reading, "
            "outlines, seed and outer fold settings cannot be swept. For several seeds, give "
            "--seeds."
        )
    table = read_labels(labels, first.table, further=further_tables(options))
    cohort = gather(
        scans,
        table,
        changed(first, {"task": "separate"}),
        split=True,
        with_scans=options.get("with_scans"),
        tasks=[settings.task for settings in recipes.values()],
    )
    admit(cohort)
    cohorts = {name: combine_targets(cohort, settings.task) for name, settings in recipes.items()}
    columns = labelled_columns(cohort)
    covariates = new_covariates(extras.covariates, columns)
    rivals = {
        name: read_rivals(extras.against, own, columns, first.table)
        for name, own in cohorts.items()
    }
    places: dict[str, list[Path]] = {}
    weights = _weights(recipes.values())
    if trunk is not None:
        _, start = choose_encoder(first, (), cohort, recipe_for(first, cohort), trunk)
        weights.append(digest(start.encoder.state_dict()))
    known_by = {name: settings.without_hardware() for name, settings in recipes.items()}
    job = fingerprint("compare", known_by, cohort_fingerprint(cohort), covariates.cells, *weights)

    def run(name: str, seed: int, place: Path) -> None:
        checkpoints = Checkpoints(place)
        # scans.csv is written last, so a run that has it is whole.
        if not once((place / "scans.csv").exists)():
            settings = changed(recipes[name], {"seed": seed})
            experiment = plan_experiment(settings, given[name], cohorts[name], table.targets, trunk)
            with using_cache():
                write_tables(place, experiment, run_experiment(experiment, checkpoints), covariates)
        checkpoints.clear()

    with claim(folder, job):
        for offset in range(seeds):
            for index, name in enumerate(recipes, 1):
                seed = first.seed + offset
                say(f"{name} ({index} of {len(recipes)}), seed {seed}")
                slug = re.sub(r"[^\w.]+", "-", name).strip("-")[:80]
                place = folder / "runs" / f"{index:02}-{slug}" / f"seed-{seed}"
                run(name, seed, place)
                places.setdefault(name, []).append(place)

        def write() -> Compared:
            runs = {name: [_read(p, recipes[name]) for p in of] for name, of in places.items()}
            figures = write_comparison(folder, runs, rivals)
            if len({settings.validation.training_share for settings in recipes.values()}) > 1:
                _write_learning_curve(folder, figures, recipes, cohort)
            return Compared(folder, figures)

        return once(write)()


def _write_learning_curve(
    folder: Path, figures: pd.DataFrame, recipes: Mapping[str, Settings], cohort: Cohort
) -> None:
    patients = {
        name: fmean(len({case.patient for case in f.training}) for f in make_folds(cohort, own))
        for name, own in recipes.items()
    }
    table = figures.assign(
        curve=figures["recipe"].str.replace(r"(, )?training_share=[\d.]+", "", regex=True),
        training_patients=figures["recipe"].map(patients),
    )
    columns = ["curve", "target", "level", "training_patients", "auroc", "auroc_low", "auroc_high"]
    write_csv(folder / "learning-curve.csv", table[columns])
    write_learning_curve(folder / "learning-curve.svg", table)


def _given(variant: Variant, options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's changes override what a grid shares, but not what tells its rows apart."""
    return variant.shared | given_values(options.get("config"), changes_from(options)) | variant.own


def _settings(preset: str | None, given: dict[str, Any]) -> Settings:
    settings = load_settings(preset, changes=given)
    if settings.validation.fold_seed is None:
        settings = changed(settings, {"validation.fold_seed": settings.seed})
    return settings


def _inputs(settings: Settings) -> str:
    folds = settings.validation.model_dump(include={"folds", "fold_seed", "test_fold"})
    return fingerprint(settings.table, settings.reading, settings.outlines, settings.seed, folds)


def _weights(recipes: Iterable[Settings]) -> list[str]:
    """Hashes the local weights files, which can change while their names stay."""
    names = {settings.trunk.weights for settings in recipes} - {"pretrained", "random"}
    files = [path / ENCODER_FILE if path.is_dir() else path for path in sorted(map(Path, names))]
    return [xxhash.xxh3_128_hexdigest(file.read_bytes()) for file in files if file.is_file()]


def _read(folder: Path, settings: Settings) -> Run:
    scans, slices = (read_run_table(folder, name) for name in ("scans.csv", "slices.csv"))
    return Run(settings.task, scans, slices, json.loads((folder / "metrics.json").read_bytes()))
