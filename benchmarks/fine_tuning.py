"""Fine-tuning ResNet-50 on 300-slice scans: python -m benchmarks.fine_tuning

The plain float32 loop would need some 35 GB for such a scan, so it gets scans of 16 slices.
"""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks.common import peak_gigabytes, race
from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.config.loading import load_settings
from ctmil.model import Member
from ctmil.networks import Encoder, Head
from ctmil.networks.folding import trainable
from ctmil.preprocessing.placement import place
from ctmil.runtime.device import Runtime
from ctmil.scans import Scan, ScanSource, summarise
from ctmil.training.lesson import Lesson
from ctmil.training.loop import Plan, fit
from ctmil.training.mil import adam
from ctmil.training.objectives import BagObjective
from ctmil.training.store import Stored

LONG, SHORT = 300, 16


def main(folder: Path) -> None:
    settings = load_settings("hlfsrnn")
    runtime = Runtime.choose(settings.hardware)
    images = torch.randint(256, (LONG, 1, 256, 256), dtype=torch.uint8)
    scan = Scan(images[:, 0].numpy(), hounsfield=False)
    source = ScanSource("scan", folder, ())
    case = Case("scan", source, summarise(scan), "patient", 0, np.ones(1, np.float32))
    stored = Stored.write(folder / "scan", images, place(scan, settings.preprocessing))
    encoder = Encoder(settings.trunk).to(runtime.device)
    member = Member(encoder, Head(encoder.features, 1, settings.network).to(runtime.device))
    targets = [Target(column="label", classes=("0", "1"))]
    lesson = Lesson(settings, runtime, targets, [False], encoder, {case: stored})
    bags = lesson.bags([case])

    with trainable(encoder):
        objective = BagObjective(lesson, member, bags, lesson.bags([]), np.random.default_rng(0))
        optimiser = adam(member, settings.training)

        def ours() -> int:
            fit(objective, optimiser, [[bags.scans]], Plan(1, cosine=False), lambda _: None)
            return LONG

        ours()
        print(f"Peak memory of the process after a {LONG}-slice step: {peak_gigabytes():.2f} GB")

        trunk = timm.create_model(settings.trunk.name, True, in_chans=1, features_only=True).eval()
        head = Head(encoder.features, 1, settings.network)
        both = torch.nn.ModuleList([trunk, head]).to(runtime.device)
        plain_optimiser = torch.optim.Adam(both.parameters(), settings.training.learning_rate)

        def plain() -> int:
            maps = trunk(images[:SHORT].to(runtime.device) / 255)[-1].permute(0, 2, 3, 1)
            loss = torch.nn.functional.softplus(-head(maps).bag_logits).sum()
            plain_optimiser.zero_grad()
            loss.backward()
            plain_optimiser.step()
            loss.item()
            return SHORT

        race({"plain float32 loop": plain, f"ctmil ({runtime})": ours}, "slices", rounds=2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
