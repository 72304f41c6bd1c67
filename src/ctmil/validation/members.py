"""Each member is fitted once, and kept in the run's checkpoints until the model is saved."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ctmil.cohort import Case
from ctmil.runtime.device import seeded
from ctmil.runtime.files import fingerprint
from ctmil.runtime.progress import Advance
from ctmil.runtime.tensors import Saved, digest, nest, on_cpu, unnest
from ctmil.training.checkpoint import Checkpoints, History
from ctmil.training.member import Logits, Member, score_members
from ctmil.training.objective import TrainingData
from ctmil.training.sources import BagSource
from ctmil.training.trainer import Trainer
from ctmil.validation.experiment import Experiment
from ctmil.validation.splits import Fold, Split


@dataclass(frozen=True)
class Fitted:
    member: Member
    validation: dict[Case, Logits]
    """The member gave these for the patients that it left out."""
    history: History
    seconds: float


@dataclass(frozen=True, eq=False)
class MemberJob:
    experiment: Experiment
    source: BagSource
    fold: Fold
    split: Split

    def run(self, checkpoints: Checkpoints, advance: Advance) -> Saved:
        """Returns what was learned, on the CPU, in a form that can pass between ranks."""
        name = fingerprint(self.split.seed_keys, digest(self.source.encoder.state_dict()))
        shares: list[float] = []

        def step(share: float) -> None:
            shares.append(share)
            advance(share)

        group = self.source.executor.group
        saved = checkpoints.resume(f"member-{name}", lambda path: self._fit(path, step), group)
        advance(1 - sum(shares))
        return saved

    def restore(self, saved: Saved) -> Fitted:
        member, _ = self.new_member()
        member.network.requires_grad_(False).load_state_dict(unnest(saved.tensors, "network"))
        if self.source.trains_encoder:
            member.encoder.load_state_dict(unnest(saved.tensors, "encoder"))
        cases, logits = self.split.validation, unnest(saved.tensors, "validation")
        slices = logits["slices"].split([case.summary.shape[0] for case in cases])
        validation = map(Logits, logits["scans"], logits["overviews"], slices)
        return Fitted(member, dict(zip(cases, validation, strict=True)), **saved.details)

    def _fit(self, checkpoint_path: Path, advance: Advance) -> Saved:
        (member, rng), source, split = self.new_member(), self.source, self.split
        settings, group = self.experiment.settings.training, source.executor.group
        trainer = Trainer(
            settings, self.fold.epochs, split.seed_keys, rng, checkpoint_path, advance, group
        )
        data = TrainingData(split.training, split.validation, source)
        self.train(member, data, trainer)

        def validate(case: Case) -> Logits:
            (output,) = score_members([member], source.load(case), source.store.runtime)
            return Logits(output.scan_logits, output.overview, output.slice_logits)

        logits = trainer.map(validate, split.validation)
        learned = {
            "network": member.network.state_dict(),
            "encoder": member.encoder.state_dict() if source.trains_encoder else {},
            "validation": {
                "scans": torch.stack([one.scan_logits for one in logits]),
                "overviews": torch.stack([one.overview for one in logits]),
                "slices": torch.cat([one.slice_logits for one in logits]),
            },
        }
        details = {"history": trainer.history, "seconds": trainer.seconds}
        return Saved(on_cpu(nest(learned)), details)

    def train(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        self.experiment.method.fit(member, data, trainer)

    def new_member(self) -> tuple[Member, np.random.Generator]:
        config, encoder = self.experiment.config, self.source.member_encoder()
        with seeded(*self.split.seed_keys) as rng:
            network = self.experiment.method.build(encoder, len(config.outputs))
        network.to(self.source.store.runtime.device)
        return Member(encoder, network, config.tasks(self.fold.slice_labelled)), rng
