"""Every command at the usual size and at ten times it: python -m benchmarks.scale RUN

The cohorts are phantoms of 82 and 820 scans, and the cache starts empty. RUN is a model trained on
CT-ICH, which predicts one of its heads, and one chest scan of 200 and of 2,000 slices. `--liver`
names the cohort of whole abdomens, which is then timed too.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import SimpleITK

from benchmarks.common import DATA, HEAD_SCANS
from benchmarks.race import gigabytes
from benchmarks.reading import write_series
from ctmil.scans import read_scan
from ctmil.scans.phantoms import write_cohort


def timed(*arguments: object) -> str:
    started, command = time.perf_counter(), [sys.executable, "-m", "ctmil", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(log.read())
    return f"{time.perf_counter() - started:.1f} s, {gigabytes(usage):.1f} GB"


def cohort(folder: Path, scans: int, options: argparse.Namespace) -> dict[str, str]:
    data = write_cohort(folder, scans=scans, slices=options.slices, size=options.size)
    local = write_cohort(
        folder / "local", scans=scans, slices=options.slices, size=options.size, seed=1
    )
    table = pd.read_csv(data.scan_labels)
    table.assign(age=20 + table.index % 60).to_csv(data.scan_labels, index=False)
    inputs, run = (data.scans, data.scan_labels, "--label", "lesion"), folder / "run"
    shown = ["--set", f"preprocessing.size={options.size}"]
    recipe = ["--preset", options.preset, *shown]
    short = ["--set", "trunk.name=lenet", "--set", "pretraining.steps=10", *shown]
    one = [
        "--seeds",
        1,
        "--sweep",
        "network.pooling=attention,max",
        "--set",
        "validation.members=1",
    ]
    commands = {
        "check": inputs,
        "train": [*inputs, *recipe],
        # A finished run trains nothing: it scores the held-out scans, audits and reports.
        "train with covariate": [*inputs, *recipe, "--covariate", "age"],
        "predict": [run, data.scans, "--table", data.scan_labels],
        "evaluate": [run, *inputs],
        "adapt": [run, local.scans, local.scan_labels],
        "compare": [*inputs, *recipe, *one],
        "pretrain": [data.scans, *short],
    }
    return {
        name: timed(
            name.split()[0], *arguments, "--out", run if "train" in name.split() else folder / name
        )
        for name, arguments in commands.items()
    }


def long_scan(folder: Path, slices: int, run: Path) -> dict[str, str]:
    originals = sorted((DATA / "lung-pet-ct-dx").rglob("*.dcm"))
    scan = write_series(originals, folder / "long", slices, compressed=False)
    outputs = ["--report", "--maps", "nifti,dicom", "--out", folder / "long-out"]
    zipped = shutil.make_archive(str(folder / "zipped"), "zip", scan)
    volume = SimpleITK.GetImageFromArray(read_scan(scan).pixels)
    volume.SetSpacing((0.7, 0.7, 1))
    SimpleITK.WriteImage(volume, folder / "long.nrrd")
    return {
        "check, DICOM": timed("check", scan),
        "check, zip": timed("check", zipped),
        "check, NRRD": timed("check", folder / "long.nrrd"),
        "predict, with maps": timed("predict", run, scan, "--window", "brain", *outputs),
    }


def whole_abdomens(folder: Path, liver: Path, options: argparse.Namespace) -> dict[str, str]:
    inputs = (liver / "scans", liver / "slices.csv", "--label", "tumour")
    return {
        "check": timed("check", *inputs),
        "train": timed("train", *inputs, "--preset", options.preset, "--out", folder / "run"),
        "predict": timed("predict", options.run, liver / "scans", "--out", folder / "predicted"),
    }


def show(title: str, measure: Callable[[Path], dict[str, str]]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["CTMIL_CACHE"] = f"{temporary}/cache"
        figures = measure(Path(temporary))
    print(title, *(f"  {k:<22}{v}" for k, v in figures.items()), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--scans", type=int, default=82, help="in the smaller cohort")
    parser.add_argument("--slices", type=int, default=30, help="in each phantom")
    parser.add_argument("--size", type=int, default=256, help="of a phantom's side")
    parser.add_argument("--liver", type=Path)
    options = parser.parse_args()
    print(f"{'--help':<20}{timed('--help')}")
    with tempfile.TemporaryDirectory() as temporary:
        head = timed("predict", options.run, HEAD_SCANS / "049", "--out", temporary)
    print(f"{'predict, one head':<20}{head}")
    for scans in (options.scans, 10 * options.scans):
        show(f"{scans} scans", partial(cohort, scans=scans, options=options))
    for slices in (200, 2000):
        show(f"{slices} slices", partial(long_scan, slices=slices, run=options.run))
    if options.liver:
        show("Whole abdomens", partial(whole_abdomens, liver=options.liver, options=options))


if __name__ == "__main__":
    main()
