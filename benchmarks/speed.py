"""ctmil and each peer in turn, on the same input and cores: python -m benchmarks.speed [RACE...]

It needs `pip install '.[peers]'`, the real data, a clone's history, and an idle machine.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.common import DATA
from benchmarks.race import Race, Work, beside_a_busy_process, run
from benchmarks.reading import write_series

_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def set_up(name: str, *arguments: object, **options: object) -> Work:
    """Imports in the entrant's process, so that no other carries its libraries."""
    module, _, function = name.partition(".")
    return getattr(import_module(f"benchmarks.{module}"), function)(*arguments, **options)


def entrant(name: str, *arguments: object, **options: object) -> partial[Work]:
    return partial(set_up, name, *arguments, **options)


def reading(folder: Path, precision: str) -> list[Race]:
    originals, races = sorted((DATA / "lung-pet-ct-dx").rglob("*.dcm")), []
    for name, compressed in (("uncompressed", False), ("JPEG lossless", True)):
        series = write_series(originals, folder / name, 300, compressed=compressed)
        entrants = {
            "SimpleITK": entrant("reading.simpleitk", series),
            "ctmil": entrant("reading.ours", series),
        }
        races.append(Race(f"Reading 300 slices of DICOM, {name}", "slices", entrants))
    return races


def resnet50(folder: Path, precision: str) -> list[Race]:
    entrants = {
        "timm, float32": entrant("encoding.plain", "hlfsrnn"),
        f"OpenVINO, {precision}": entrant("encoding.openvino", "hlfsrnn", precision),
        "ctmil": entrant("encoding.ours", "hlfsrnn"),
    }
    return [Race("ResNet-50 on whole slices", "slices", entrants, 3, count_operations=True)]


def patch_mil(folder: Path, precision: str) -> list[Race]:
    entrants = {
        f"OpenVINO, {precision}": entrant("encoding.openvino", "patch-mil", precision),
        "timm, float32": entrant("encoding.plain", "patch-mil"),
        "ctmil": entrant("encoding.ours", "patch-mil"),
    }
    return [Race("patch-mil prediction", "slices", entrants, 3, count_operations=True)]


def encoding(folder: Path, precision: str) -> list[Race]:
    entrants = {f"OpenVINO, {precision}": entrant("encoding.openvino", "quick", precision)}
    for preset in ("quick", "auto"):
        entrants[f"ctmil, {preset}"] = entrant("encoding.ours", preset)
    return [Race("ResNet-18 as quick and auto run it", "slices", entrants, count_operations=True)]


def fine_tuning(folder: Path, precision: str) -> list[Race]:
    # The plain loop would need some 35 GB for 300 slices.
    entrants = {"float32 loop, 16 slices": entrant("fine_tuning.plain", 16)}
    entrants |= {f"ctmil, {n} slices": entrant("fine_tuning.ours", folder, n) for n in (16, 128)}
    return [Race("A fine-tuning step", "slices", entrants, 2, count_operations=True)]


def pretraining(folder: Path, precision: str) -> list[Race]:
    entrants = {
        "float32, augmenting each patch": entrant("pretraining.plain", folder),
        "ctmil": entrant("pretraining.ours", folder),
    }
    return [Race("PCRL", "patches", entrants, count_operations=True)]


def jobs(folder: Path, precision: str) -> list[Race]:
    entrants = {"timm and torchmil": entrant("jobs.torchmil")}
    for way, through_python in (("CLI", False), ("Python", True)):
        for cache, warm in (("empty cache", False), ("another label", True)):
            own = entrant("jobs.ours", folder, warm=warm, through_python=through_python)
            entrants[f"ctmil, {way}, {cache}"] = own
    cold = entrants["ctmil, CLI, empty cache"]
    entrants["ctmil, CLI, beside a busy process"] = partial(beside_a_busy_process, cold)
    return [Race("The whole quick job", "jobs", entrants, 3, warm_up=False)]


def training(folder: Path, precision: str) -> list[Race]:
    entrants = {
        "release 0.2.1": entrant("jobs.released_training", folder),
        "ctmil": entrant("jobs.training", folder),
    }
    return [Race("The default on CT-ICH's slice labels", "jobs", entrants, 1, warm_up=False)]


def baseline(folder: Path, precision: str) -> list[Race]:
    entrants = {"plain baseline": entrant("jobs.plain_fold")}
    return [Race("One fold of CT-ICH's slice labels", "jobs", entrants, 1, warm_up=False)]


def prediction(folder: Path, precision: str) -> list[Race]:
    originals = sorted((DATA / "lung-pet-ct-dx").rglob("*.dcm"))
    for slices in (150, 300):
        write_series(originals, folder / "chests" / str(slices), slices, compressed=False)
    own = entrant("jobs.prediction", folder, released=False)
    entrants = {
        "release 0.2.1": entrant("jobs.prediction", folder, released=True),
        "ctmil": own,
        "ctmil, beside a busy process": partial(beside_a_busy_process, own),
    }
    return [Race("predict on chests of 150 and 300 slices", "jobs", entrants, 3, warm_up=False)]


def hlfsrnn(folder: Path, precision: str) -> list[Race]:
    own = entrant("jobs.frozen_hlfsrnn", folder)
    entrants = {
        "ResNet-50 alone, timm, float32": entrant("encoding.plain", "hlfsrnn"),
        "ctmil": own,
        "ctmil, beside a busy process": partial(beside_a_busy_process, own),
    }
    return [Race("Model.predict with hlfsrnn on a frozen trunk", "slices", entrants, 3)]


_KERNELS = (reading, resnet50, patch_mil, encoding, fine_tuning, pretraining)
RACES = {r.__name__: r for r in (*_KERNELS, jobs, prediction, hlfsrnn, training, baseline)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", help=f"any of {', '.join(RACES)}; all if none is given")
    parser.add_argument("--avx2", action="store_true", help="hold every entrant to AVX2")
    parser.add_argument("--rounds", type=int, help="in place of each race's own number")
    parser.add_argument("--only", default="", help="run the entrants whose name holds this text")
    parser.add_argument("--keep", type=Path, help="a new folder for what the races write")
    options = parser.parse_args()
    os.environ |= {"CUDA_VISIBLE_DEVICES": ""} | (_AVX2 if options.avx2 else {})
    for name in options.races or RACES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)) / name
            folder.mkdir(parents=True)
            for race in RACES[name](folder, "f32" if options.avx2 else "bf16"):
                chosen = {k: v for k, v in race.entrants.items() if options.only in k}
                run(replace(race, entrants=chosen, rounds=options.rounds or race.rounds))


if __name__ == "__main__":
    main()
