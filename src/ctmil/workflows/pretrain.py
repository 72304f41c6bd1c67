"""`ctmil pretrain` runs PCRL on unlabelled scans."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic_core import to_jsonable_python

from ctmil.cohort import Case, Cohort, read_labels
from ctmil.config.loading import changed, read_toml, to_toml
from ctmil.errors import InputError
from ctmil.methods.pcrl.corpus import Corpus
from ctmil.methods.pcrl.fitting import run_pcrl
from ctmil.methods.pcrl.network import PCRL
from ctmil.methods.pcrl.probes import Probe, probe
from ctmil.methods.pcrl.storage import ENCODER_FILE, write_encoder
from ctmil.report.sheets import write_sheet
from ctmil.report.text import Summary
from ctmil.runtime.cache import using_cache
from ctmil.runtime.device import seeded
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken, write_json, write_text
from ctmil.runtime.progress import say
from ctmil.runtime.tensors import read_if_whole
from ctmil.training.checkpoint import Checkpoints, History
from ctmil.workflows.command import command
from ctmil.workflows.ingest.survey import admit, gather
from ctmil.workflows.options import Options, PathLike, settings_from
from ctmil.workflows.starting import Start, open_source, run_fingerprint

_DEFAULT_STEPS = 10_000
_PROBE_PATCHES = 1024
_SHEET_PATCHES = 16


@dataclass(frozen=True)
class Pretrained:
    out: Path
    metrics: dict[str, Any]
    ok: bool = True

    def summary(self) -> Summary:
        before, after = self.metrics["before"], self.metrics["after"]
        rows = [[k.replace("_", " "), f"{before[k]:.4f}", f"{after[k]:.4f}"] for k in after]
        return Summary(
            [["", "before", "after"], *rows], [f"Use it with --set trunk.weights={self.out}"]
        )


@command(resumes=True)
def pretrain(
    scans: PathLike,
    *,
    out: PathLike,
    exclude: PathLike | None = None,
    trunk: torch.nn.Module | None = None,
    **options: Unpack[Options],
) -> Pretrained:
    """`exclude` is a labels table: what is positive in any `label` column is left out."""
    folder, config = Path(out), options.get("config")
    refuse_if_taken(folder)
    preset = options.get("preset") or (config and read_toml(Path(config)).get("preset"))
    settings = settings_from({**options, "preset": preset or "patch-mil"})
    settings = changed(
        settings, {"pretraining.steps": settings.pretraining.steps or _DEFAULT_STEPS}
    )
    if exclude is None and settings.table.labels:
        raise InputError("--label names columns of the table in --exclude, which is not given.")
    cohort = gather(Path(scans), None, settings, split=False, with_scans=options.get("with_scans"))
    if exclude is not None:
        labelled = gather(Path(scans), read_labels(exclude, settings.table), settings, split=False)
        labelled.raise_if_fatal()
        by_name = {case.name: case for case in labelled.cases}
        cases = tuple(by_name.get(case.name, case) for case in cohort.cases)
        cohort = replace(cohort, cases=cases)
    admit(cohort)
    start = open_source(settings, (), cohort, trunk)
    settings, source = start.settings, start.source
    job = fingerprint("pretrain", run_fingerprint(settings, cohort, source))
    with claim(folder, job), using_cache():
        checkpoints = Checkpoints(folder)
        if metrics := _read_back(folder):
            say(f"{folder} holds this encoder already.")
        else:
            kept = [~_left_out(case) for case in cohort.cases]
            corpus = Corpus.of(list(source.images().values()), kept, settings)
            runtime, checkpoint_path = source.store.runtime, checkpoints.unfinished("encoder")
            network, history = run_pcrl(source.encoder, corpus, settings, runtime, checkpoint_path)
            metrics = _write(folder, start, cohort, kept, corpus, network, history)
        checkpoints.clear()
    return Pretrained(folder, metrics)


@once
def _write(
    folder: Path,
    start: Start,
    cohort: Cohort,
    kept: Sequence[NDArray[np.bool_]],
    corpus: Corpus,
    network: PCRL,
    history: History,
) -> dict[str, Any]:
    """The encoder comes last, so a folder that has it has the rest."""
    from ctmil.report.curves import write_loss_curves

    with seeded(start.settings.seed):
        before = _probe(start, PCRL(start.source.encoder, corpus.side, 1), corpus)
    after = _probe(start, network, corpus)
    used = [case for case, slices in zip(cohort.cases, kept, strict=True) if slices.any()]
    metrics = {
        "scans": len(used),
        "slices": len(corpus.slices),
        "slices_left_out": sum(int((~slices).sum()) for slices in kept),
        "exclusions": to_jsonable_python(cohort.exclusions),
        "before": _figures(before),
        "after": _figures(after),
        "history": history,
    }
    write_text(folder / "config.toml", to_toml(start.settings))
    write_json(folder / "metrics.json", metrics)
    write_loss_curves(folder / "losses.svg", history, start.settings.pretraining.steps)
    tiles = [
        (name if index == 0 else "", (image[0].clip(0, 1) * 255).astype(np.uint8))
        for name, images in after.pictures.items()
        for index, image in enumerate(images[:_SHEET_PATCHES])
    ]
    write_sheet(folder / "patches.png", tiles, _SHEET_PATCHES, side=96)
    seen = {case.summary.content_hash for case in used} | start.seen_scans
    write_encoder(folder / ENCODER_FILE, network.ordinary.encoder, seen)
    return metrics


@once
def _read_back(folder: Path) -> dict[str, Any]:
    """Returns the figures of a finished run, and otherwise none."""
    with suppress(OSError, ValueError):
        if read_if_whole(folder / ENCODER_FILE):
            return dict(json.loads((folder / "metrics.json").read_bytes()))
    return {}


def _left_out(case: Case) -> NDArray[np.bool_]:
    """Marks the positive slices, or every slice that may be the cause of a positive scan."""
    positive = case.labels == 1
    slices = case.slice_labels
    if slices is None:
        return np.full(case.summary.shape[0], positive.any())
    unexplained = positive & ~(slices == 1).any(axis=0)
    return np.asarray(((slices == 1) | (unexplained & np.isnan(slices))).any(axis=1))


def _probe(start: Start, network: PCRL, corpus: Corpus) -> Probe:
    """It takes the same patches and augmentations every time."""
    device = start.source.store.runtime.device
    with seeded(start.settings.seed, 0) as rng:
        patches = corpus.draw(_PROBE_PATCHES, rng).unique(dim=0)
        return probe(network.to(device), patches[torch.randperm(len(patches))].to(device))


def _figures(result: Probe) -> dict[str, float]:
    return {name: value for name, value in vars(result).items() if isinstance(value, float)}
