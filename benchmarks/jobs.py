"""Entrants that do whole jobs, from the files to the figures."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import ctmil
from benchmarks.common import DATA, HEAD_SCANS, SCAN_LABELS, SLICE_LABELS
from benchmarks.race import Work
from ctmil.config.loading import load_settings
from ctmil.runtime.progress import console
from ctmil.scans.phantoms import write_cohort

_RELEASE = "389d1ef"
_PLAIN_STEPS = 400


def torchmil() -> Work:
    script, trunk = Path(__file__).with_name("torchmil_job.py"), load_settings("quick").trunk.name
    return lambda: _python(script, HEAD_SCANS, SCAN_LABELS, trunk)


def ours(folder: Path, *, warm: bool, through_python: bool) -> Work:
    """A warm job has another label, and the cache of the last cold one."""
    label, latest, console.quiet = "fracture" if warm else "hemorrhage", folder / "latest", True
    # A script that calls `ctmil.train` twice imports it once.
    train = ctmil.train if through_python else None

    def work() -> int:
        if not warm:
            latest.write_text(tempfile.mkdtemp(dir=folder))
        os.environ["CTMIL_CACHE"], out = latest.read_text(), tempfile.mkdtemp(dir=folder)
        if train:
            return train(HEAD_SCANS, SCAN_LABELS, out=out, label=label, preset="quick").ok
        options = ["--out", out, "--label", label, "--preset", "quick"]
        return _python("-m", "ctmil", "train", HEAD_SCANS, SCAN_LABELS, *options)

    return work


def training(folder: Path) -> Work:
    return partial(_ctmil, folder, "train", HEAD_SCANS, SLICE_LABELS, "--label", "hemorrhage")


def released_training(folder: Path) -> Work:
    _use_the_release(folder)
    return training(folder / "release")


def plain_fold() -> Work:
    options = ["hemorrhage", "--mirror", "--folds", 0, "--steps", _PLAIN_STEPS]
    return lambda: _python("-m", "benchmarks.plain_job", HEAD_SCANS, SLICE_LABELS, *options)


def prediction(folder: Path, *, released: bool) -> Work:
    """The model has all the default's networks. How little they have learned changes no time."""
    if released:
        _use_the_release(folder)
    if not (run := folder / f"model-{released}").exists():
        data = write_cohort(folder / f"data-{released}", scans=30, slices=2, anatomy="chest")
        options = ["--label", "lesion", "--set", "training.epochs=1", "--out", run]
        _python("-m", "ctmil", "train", data.scans, data.scan_labels, *options)
    return partial(_ctmil, folder, "predict", run, folder / "chests")


def frozen_hlfsrnn(folder: Path) -> Work:
    run, console.quiet = folder / "run", True
    if not run.exists():
        data = write_cohort(folder / "data", scans=30, slices=2, anatomy="chest")
        changes = {"trunk.frozen": True, "training.epochs": 1}
        ctmil.train(data.scans, data.scan_labels, out=run, preset="hlfsrnn", set=changes)
    model, scan = ctmil.load(run), ctmil.read_scan(DATA / "lung-pet-ct-dx")
    return lambda: len(model.predict(scan).finding().slice_scores)


def _use_the_release(folder: Path) -> None:
    """From now on, this entrant's commands run release 0.2.1."""
    (folder / "release").mkdir()
    archive = ["git", "archive", "--output", folder / "release.zip", _RELEASE, "src"]
    subprocess.run(archive, cwd=Path(__file__).parents[1], check=True)
    shutil.unpack_archive(folder / "release.zip", folder / "release")
    os.environ["PYTHONPATH"] = str(folder / "release" / "src")


def _ctmil(folder: Path, *arguments: object) -> int:
    os.environ["CTMIL_CACHE"] = tempfile.mkdtemp(prefix="cache-", dir=folder)
    return _python("-m", "ctmil", *arguments, "--out", tempfile.mkdtemp(prefix="out-", dir=folder))


def _python(*arguments: object) -> int:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return 1
