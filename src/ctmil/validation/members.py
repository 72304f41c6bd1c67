"""Each member is fitted once, and kept in the run's checkpoints until the model is saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
    """It fits one network, which becomes a member for each of its splits."""

    experiment: Experiment
    source: BagSource
    fold: Fold
    splits: Sequence[Split]
    """They differ only in their validation patients. The first is the fold's own."""

    def run(self, checkpoints: Checkpoints, advance: Advance) -> Saved:
        """Returns what was learned, on the CPU, in a form that can pass between ranks."""
        places = [(self.fold.number, split.seed_keys) for split in self.splits]
        name, shares = fingerprint(places, digest(self.source.encoder.state_dict())), list[float]()

        def step(share: float) -> None:
            shares.append(share)
            advance(share)

        group = self.source.executor.group
        saved = checkpoints.resume(f"member-{name}", lambda path: self._fit(path, step), group)
        advance(1 - sum(shares))
        return saved

    def restore(self, saved: Saved) -> list[Fitted]:
        fitted, history, encoder = [], saved.details["history"], None
        for index, split in enumerate(self.splits):
            member, _ = self.new_member()
            member = replace(member, encoder=(encoder := encoder or member.encoder))
            weights = unnest(saved.tensors, f"network-{index}")
            member.network.requires_grad_(False).load_state_dict(weights)
            cases, logits = split.validation, unnest(saved.tensors, f"validation-{index}")
            slices = logits["slices"].split([case.summary.shape[0] for case in cases])
            scored = map(Logits, logits["scans"], logits["overviews"], slices, strict=True)
            validation = dict(zip(cases, scored, strict=True))
            fitted.append(Fitted(member, validation, history, saved.details["seconds"]))
            # The first split's validation patients are the held-out ones of its twin.
            history = [{k: v for k, v in epoch.items() if k != "validation"} for epoch in history]
        if self.source.trains_encoder:
            member.encoder.load_state_dict(unnest(saved.tensors, "encoder"))
        return fitted

    def _fit(self, checkpoint_path: Path, advance: Advance) -> Saved:
        (member, rng), source, own = self.new_member(), self.source, self.splits[0]
        settings, group = self.experiment.settings.training, source.executor.group
        trainer = Trainer(
            settings, self.fold.epochs, own.seed_keys, rng, checkpoint_path, advance, group
        )
        self.train(member, TrainingData(own.training, own.validation, source), trainer)

        def validate(case: Case) -> Logits:
            (output,) = score_members([member], source.load(case), source.store.runtime)
            return Logits(output.scan_logits, output.overview, output.slice_logits)

        learned = {"encoder": member.encoder.state_dict() if source.trains_encoder else {}}
        for index, split in enumerate(self.splits):
            self.settle(member, TrainingData(split.training, split.validation, source), trainer)
            logits = trainer.map(validate, split.validation)
            learned[f"network-{index}"] = on_cpu(member.network.state_dict())
            learned[f"validation-{index}"] = {
                "scans": torch.stack([one.scan_logits for one in logits]),
                "overviews": torch.stack([one.overview for one in logits]),
                "slices": torch.cat([one.slice_logits for one in logits]),
            }
        details = {"history": trainer.history, "seconds": trainer.seconds}
        return Saved(on_cpu(nest(learned)), details)

    def train(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        self.experiment.method.fit(member, data, trainer)

    def settle(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        self.experiment.method.settle(member, data, trainer)

    def new_member(self) -> tuple[Member, np.random.Generator]:
        config, encoder = self.experiment.config, self.source.member_encoder()
        with seeded(*self.splits[0].seed_keys) as rng:
            network = self.experiment.method.build(encoder, len(config.outputs))
        network.to(self.source.store.runtime.device)
        return Member(encoder, network, config.tasks(self.fold.slice_labelled)), rng


def plan_jobs(experiment: Experiment, sources: Mapping[Fold, BagSource]) -> list[MemberJob]:
    """Twins share a job, unless their validation patients decide when training stops."""
    training, jobs = experiment.settings.training, dict[object, MemberJob]()
    stopped = training.keep == "best" or training.patience
    for fold, source in sources.items():
        for split in fold.splits:
            alike = source, fold.epochs, fold.slice_labelled, split.seed_keys, *split.training
            key = split if stopped else alike
            job = jobs.get(key) or MemberJob(experiment, source, fold, ())
            jobs[key] = replace(job, splits=(*job.splits, split))
    return list(jobs.values())
