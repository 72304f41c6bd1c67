"""Prediction, fine-tuning and PCRL from DICOM files: python -m benchmarks.gpu [--scans N]

The peer is plain PyTorch with mixed precision and a DataLoader. ctmil runs its whole commands from
an empty cache, so its time includes checking the scans, validation and the report, and only the
slices or patches that it learns from are counted. `--tiny` tries the benchmark itself on a CPU.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import ctmil
from benchmarks.fine_tuning import PlainModel
from benchmarks.pretraining import PlainPCRL, two_views
from benchmarks.race import Race, Work, run
from ctmil.networks.encoder import cut_patches
from ctmil.runtime.progress import console
from ctmil.scans.phantoms import write_cohort

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_FULL = {"slices": 64, "size": 512, "shown": 256, "epochs": 4, "steps": 400, "patches": 256}
_TINY = {"slices": 2, "size": 64, "shown": 64, "epochs": 1, "steps": 1, "patches": 4}


class Files(Dataset):
    def __init__(self, read: Callable[[Path], object], paths: list[Path]) -> None:
        self.read, self.paths = read, paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> object:
        return self.read(self.paths[index])


def read_slices(files: list[Path], size: int) -> torch.Tensor:
    datasets = sorted(map(pydicom.dcmread, files), key=lambda d: float(d.ImagePositionPatient[2]))
    units = np.stack([pydicom.pixels.apply_modality_lut(d.pixel_array, d) for d in datasets])
    grey = torch.from_numpy(units).float().add(1000).div(1050).clamp(0, 1)[:, None] * 255
    return functional.interpolate(grey, size, mode="bilinear", antialias=True)


def read_series(folder: Path, size: int) -> torch.Tensor:
    return read_slices(list(folder.rglob("*.dcm")), size)


def read_views(file: Path, count: int) -> list[torch.Tensor]:
    return two_views(cut_patches(read_slices([file], 512), 32)[:count] / 255)


def plain(task: str, data: Path, scale: dict[str, int]) -> Callable[[], int]:
    def load(read: Callable[[Path], object], paths: list[Path]) -> DataLoader:
        workers = min(os.process_cpu_count(), 16) * (DEVICE == "cuda")
        return DataLoader(Files(read, paths), None, num_workers=workers, pin_memory=workers > 0)

    if task == "PCRL":
        files, pcrl = sorted(data.rglob("*.dcm"))[: scale["steps"]], PlainPCRL(DEVICE)
        return lambda: sum(map(pcrl.step, load(partial(read_views, count=scale["patches"]), files)))
    model, folders = PlainModel(DEVICE, _changes(scale)), sorted((data / "scans").iterdir())
    read = partial(read_series, size=scale["shown"])
    if task == "fine-tuning":
        return lambda: model.learn(load(read, folders * scale["epochs"]))

    @torch.inference_mode()
    def predict() -> int:
        return len([model.logit(images).item() for images in load(read, folders)]) * scale["slices"]

    return predict


def ours(task: str, data: Path, scale: dict[str, int]) -> Callable[[], int]:
    scans, console.quiet = data / "scans", True
    count = len(list(scans.iterdir()))

    def afresh() -> str:
        os.environ["CTMIL_CACHE"] = tempfile.mkdtemp(dir=data)
        return tempfile.mkdtemp(dir=data)

    def train() -> int:
        changes, out = _changes(scale), afresh()
        run = ctmil.train(scans, data / "scans.csv", out=out, preset="hlfsrnn", set=changes)
        (data / "latest").write_text(out)
        # One member, which leaves out an inner fold of the patients that are not scored.
        learned = (count - run.scans["probability"].count()) * (
            1 - 1 / changes["validation.inner_folds"]
        )
        return learned * scale["slices"] * scale["epochs"]

    def predict() -> int:
        return len(ctmil.predict((data / "latest").read_text(), scans, out=afresh()).slices)

    def pretrain() -> int:
        sizes = {"pretraining.steps": scale["steps"], "pretraining.batch_patches": scale["patches"]}
        trunk = {"trunk.name": "vgg11" if scale == _FULL else "lenet", "trunk.weights": "random"}
        ctmil.pretrain(scans, out=afresh(), set=sizes | trunk)
        return scale["steps"] * scale["patches"]

    return {"fine-tuning": train, "prediction": predict, "PCRL": pretrain}[task]


def watched(entrant: Callable[..., Work], *arguments: object) -> Work:
    """Prints how busy the GPU was."""
    work = entrant(*arguments)

    def watch() -> float:
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0"]
        with subprocess.Popen(["nvidia-smi", *query, "-lms", "100"], stdout=subprocess.PIPE) as smi:
            try:
                units = work()
            finally:
                smi.terminate()
            busy = statistics.mean(map(float, smi.stdout.read().split() or ["nan"]))
        print(f"    {entrant.__name__}: the GPU was {busy:.0f}% busy", flush=True)
        return units

    return watch if DEVICE == "cuda" else work


def races(data: Path, scans: int, tiny: bool) -> dict[str, Race]:
    """Fine-tuning comes first, since it makes the model that predicts."""
    scale = _TINY if tiny else _FULL
    write_cohort(data, scans=scans, slices=scale["slices"], size=scale["size"], anatomy="chest")
    return {
        task: Race(
            f"{task} on {DEVICE}",
            "patches" if task == "PCRL" else "slices",
            {name: partial(watched, entrant, task, data, scale) for name, entrant in _ENTRANTS},
            rounds=1 if tiny else 3,
            warm_up=False,
        )
        for task in ("fine-tuning", "prediction", "PCRL")
    }


def _changes(scale: dict[str, int]) -> dict[str, object]:
    return {
        "trunk.name": "resnet50" if scale == _FULL else "test_resnet",
        "trunk.weights": "random",
        "preprocessing.size": scale["shown"],
        "training.epochs": scale["epochs"],
        "validation.test_fold": "0",
        "validation.inner_folds": 5 if scale == _FULL else 2,
    }


_ENTRANTS = (("PyTorch with a DataLoader", plain), ("ctmil", ours))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=100)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for race in races(Path(folder), options.scans, options.tiny).values():
            run(race)
