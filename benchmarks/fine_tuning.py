"""Entrants that take one fine-tuning step of HLFSRNN-MIL, with its ResNet-50."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import timm
import torch

from benchmarks.race import Work
from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.config.loading import load_settings
from ctmil.methods.attention.method import AttentionMethod, AttentionObjective
from ctmil.networks import Encoder
from ctmil.networks.fusion import trainable
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.device import Runtime
from ctmil.runtime.memory import keep_freed_memory
from ctmil.scans import Scan, ScanSource, summarise
from ctmil.tasks import Tasks, task_for
from ctmil.training.loop import Schedule, fit
from ctmil.training.member import Member
from ctmil.training.objective import TrainingData
from ctmil.training.sources import Images
from ctmil.training.store import Store, keep_images
from ctmil.training.trainer import adam

ONE_TASK = Tasks([task_for(Target(column="label", classes=("0", "1")), slice(0, 1), False, None)])
_for_good = ExitStack()


def ours(folder: Path, slices: int) -> Work:
    os.environ["CTMIL_CACHE"] = str(folder)
    keep_freed_memory()
    settings, recipe = load_settings("hlfsrnn"), Recipe(eight_bit=True)
    runtime = Runtime.choose(settings.hardware)
    scan, files = Scan(_noise(slices)[:, 0].numpy(), False), ScanSource("scan", folder, ())
    case = Case("scan", files, summarise(scan), "patient", 0, np.ones(1, np.float32))
    keep_images(recipe, scan, case.summary)
    encoder = Encoder(settings.trunk).to(runtime.device)
    network = AttentionMethod(settings.network.model_dump()).build(encoder, 1)
    member = Member(encoder, network.to(runtime.device), ONE_TASK)
    data = TrainingData(
        [case], [], Images([case], Store(recipe, settings.reading, runtime), encoder)
    )
    _for_good.enter_context(trainable(encoder))
    objective = AttentionObjective(member, data, settings.training, np.random.default_rng(0))
    optimiser = adam(member, settings.training)

    def work() -> int:
        fit(objective, optimiser, [[objective.bags.scans]], Schedule(1, False), lambda _: None)
        return slices

    return work


class PlainModel:
    """Stock timm with frozen batch norm, under the same head."""

    def __init__(self, device: str = "cpu", changes: dict[str, object] | None = None) -> None:
        settings, self.device = load_settings("hlfsrnn", changes=changes or {}), device
        pretrained = settings.trunk.weights == "pretrained"
        self.trunk = timm.create_model(
            settings.trunk.name, pretrained, in_chans=1, features_only=True
        )
        maps = SimpleNamespace(features=self.trunk.eval().feature_info.channels()[-1])
        self.head = AttentionMethod(settings.network.model_dump()).build(maps, 1).head
        both = torch.nn.ModuleList([self.trunk, self.head]).to(device)
        self.optimiser = torch.optim.Adam(both.parameters(), settings.training.learning_rate)

    def logit(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device, torch.bfloat16, self.device == "cuda"):
            maps = self.trunk(images.to(self.device, non_blocking=True) / 255)[-1]
            return self.head(maps.permute(0, 2, 3, 1)).bag_logits

    def learn(self, scans: Iterable[torch.Tensor]) -> int:
        slices = 0
        for images in scans:
            loss = torch.nn.functional.softplus(-self.logit(images)).sum()
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            loss.item()
            slices += len(images)
        return slices


def plain(slices: int) -> Work:
    model, images = PlainModel(), _noise(slices)
    return lambda: model.learn([images])


def _noise(slices: int) -> torch.Tensor:
    return torch.randint(256, (slices, 1, 256, 256), dtype=torch.uint8)
