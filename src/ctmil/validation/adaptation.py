"""A saved model is fitted to the patients of another hospital.

It is always calibrated again. Its heads, the networks after the trunk, also go on learning if the
local patients show that to help. Each member then leaves some of them out, as in training, so that
both the choice and the calibration rest on patients whom that member did not learn from.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch

from ctmil.cohort import Case
from ctmil.evaluation import paired_differences
from ctmil.model import Model
from ctmil.model.config import FoldConfig
from ctmil.runtime.executor import map_scans
from ctmil.runtime.progress import say
from ctmil.tasks import Calibration, Tasks
from ctmil.training.checkpoint import Checkpoints
from ctmil.training.member import Bag, Logits, Member, score_members
from ctmil.training.objective import TrainingData
from ctmil.training.trainer import Trainer
from ctmil.validation.calibration import validation_scores
from ctmil.validation.experiment import Experiment
from ctmil.validation.members import MemberJob
from ctmil.validation.splits import Fold, locked_test_fold, make_fold

_NO_FOLD = -1

type ByMember = Mapping[Member, Mapping[Case, Logits]]
"""It holds the logits of some scans, under the saved member that they go back to."""


@dataclass(frozen=True)
class Adapted:
    model: Model
    heads: bool
    cases: Sequence[Case]
    """It was fitted to these."""
    slices_calibrated: bool
    """It is false where the model scores slices, but no local slice is labelled positive."""


@dataclass(frozen=True, eq=False)
class TuningJob(MemberJob):
    """A copy of a saved member goes on learning."""

    start: Member

    def new_member(self) -> tuple[Member, np.random.Generator]:
        network = copy.deepcopy(self.start.network).requires_grad_()
        rng = np.random.default_rng(self.splits[0].seed_keys)
        return replace(self.start, network=network), rng

    def train(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        trainer.fit(self.experiment.method.objective(member, data, trainer))

    def settle(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        """It keeps the choices of the saved member, which rest on more patients."""


class Adapter:
    """It scores the local scans once with the saved model, and then adapts it to any fold."""

    def __init__(self, model: Model, experiment: Experiment, checkpoints: Checkpoints) -> None:
        self.model = model = model.for_new_scans()
        self.experiment, self.checkpoints = experiment, checkpoints
        source = experiment.source
        self.sources = {one: source.with_encoder(one, source.cases) for one in model.encoders}
        for own in self.sources.values():
            own.inputs()
        self.fold_of = {
            member: fold
            for fold, members in zip(model.config.folds, model.members, strict=True)
            for member in members
        }

        def score(bag: Bag) -> list[Logits]:
            outputs = score_members(list(self.fold_of), bag, model.runtime)
            return [Logits(one.scan_logits, one.overview, one.slice_logits) for one in outputs]

        by_case = map_scans("Scoring with the saved model", source.cases, self.bag, score)
        self.before: ByMember = {
            member: dict(zip(source.cases, logits, strict=True))
            for member, logits in zip(self.fold_of, zip(*by_case, strict=True), strict=True)
        }

    def bag(self, case: Case) -> Bag:
        bags = {encoder: source.load(case) for encoder, source in self.sources.items()}
        return replace(bags[self.model.encoders[0]], features=lambda e: bags[e].features(e))

    def cross_validate(self, try_heads: bool) -> tuple[dict[Fold, Adapted], Adapted]:
        """Adapts the model for each fold, and then to all the local patients."""
        experiment, by_fold = self.experiment, {}
        for position, fold in enumerate(experiment.folds, 1):
            say(f"Adapting for fold {position} of {len(experiment.folds)}")
            by_fold[fold] = self._adapt(fold, try_heads)
        if locked_test_fold(experiment.cohort):
            return by_fold, by_fold[fold]
        say("Adapting to all the local patients")
        bags = replace(experiment.cohort, cases=tuple(experiment.source.cases))
        return by_fold, self._adapt(make_fold(bags, experiment.settings, _NO_FOLD), try_heads)

    def _adapt(self, fold: Fold, try_heads: bool) -> Adapted:
        """Only the fold's training patients play a part."""
        if try_heads:
            tuned, after = self._tune(fold)
            if self._gain_exceeds_its_error(after):
                members = [[tuned[member] for member in own] for own in self.model.members]
                return self._calibrated(replace(self.model, members=members), after, fold, True)
        known = {member: {c: own[c] for c in fold.training} for member, own in self.before.items()}
        return self._calibrated(self.model, known, fold, False)

    def _tune(self, fold: Fold) -> tuple[dict[Member, Member], ByMember]:
        jobs = []
        for index, member in enumerate(self.fold_of):
            split = fold.splits[index % len(fold.splits)]
            split = replace(split, seed_keys=(*split.seed_keys, index))
            jobs.append(
                TuningJob(self.experiment, self.sources[member.encoder], fold, [split], member)
            )
        learned = self.experiment.source.executor.map_members(
            lambda job, advance: job.run(self.checkpoints, advance), jobs
        )
        fitted = {job.start: job.restore(one)[0] for job, one in zip(jobs, learned, strict=True)}
        return (
            {start: one.member for start, one in fitted.items()},
            {start: one.validation for start, one in fitted.items()},
        )

    def _log_odds(self, logits: ByMember) -> dict[Case, Logits]:
        """Puts each member's logits on the saved model's scale, and averages them."""
        found = defaultdict(list)
        for member, of_member in logits.items():
            fold = self.fold_of[member]
            for case, own in of_member.items():
                scan = fold.scans.log_odds(fold.scan_blend.scan_logits(own))
                found[case].append((scan, fold.slices.log_odds(fold.slice_blend.slice_logits(own))))
        return {
            case: Logits(scan, torch.zeros_like(scan), slices)
            for case, pairs in found.items()
            for scan, slices in [
                (torch.stack(part).mean(dim=0) for part in zip(*pairs, strict=True))
            ]
        }

    def _gain_exceeds_its_error(self, after: ByMember) -> bool:
        """The gain in AUROC has to be over a standard error, a quarter of its 95% interval."""
        before = {member: {c: self.before[member][c] for c in own} for member, own in after.items()}
        new, old = self._log_odds(after), self._log_odds(before)
        patients, labels = [case.patient for case in new], np.stack([case.labels for case in new])
        a, b = (
            torch.stack([one[c].scan_logits for c in new]).sigmoid().numpy() for one in (new, old)
        )
        margins = []
        for truth, first, second in zip(labels.T, a.T, b.T, strict=True):
            gain = paired_differences(truth, first, first > 0.5, second, second > 0.5, patients)
            if (own := gain["auroc"]).value is not None and own.low and own.high:
                margins.append(own.value - (own.high - own.low) / 4)
        return bool(margins) and fmean(margins) > 0

    def _calibrated(self, model: Model, logits: ByMember, fold: Fold, heads: bool) -> Adapted:
        """One new slope and intercept follow those of every fold, so the folds keep their say."""
        local, tasks = self._log_odds(logits), model.config.tasks(model.config.slice_labelled)
        cases = list(local)
        scans = torch.stack([own.scan_logits for own in local.values()]).numpy()
        of_scans = Calibration.concatenate(
            [t.calibrate_scans(scans[:, t.span], *[t.scan_sample(cases)] * 2) for t in tasks]
        )
        scores = validation_scores(of_scans, scans, np.stack([case.labels for case in cases]))
        of_slices, complete = _calibrate_slices(tasks, local, model.config.slice_rule)

        def recalibrate(old: FoldConfig) -> FoldConfig:
            new = {"scans": old.scans.then(of_scans), "slices": old.slices.then(of_slices)}
            return old.model_copy(update=new | {"validation": scores})

        # The covariate models rest on the old probabilities.
        changes = {"folds": tuple(map(recalibrate, model.config.folds)), "clinical": None}
        config = model.config.model_copy(update=changes)
        rule = self.experiment.settings.threshold
        model = replace(model, config=config.with_threshold(rule))
        return Adapted(model, heads, fold.training, complete)


def _calibrate_slices(
    tasks: Tasks, local: Mapping[Case, Logits], saved: Calibration
) -> tuple[Calibration, bool]:
    """A task without local slice labels of each kind keeps the calibration that it had."""
    logits, parts, complete = torch.cat([own.slice_logits for own in local.values()]), [], True
    for task in tasks:
        sample = task.slice_sample(list(local))
        if all((sample.labels == value).any(axis=0).all() for value in (0, 1)):
            parts.append(task.calibrate_slices(logits[:, task.span].numpy(), sample, sample))
        else:
            kept = saved.thresholds[task.span]
            parts.append(
                Calibration(slopes=(1,) * len(kept), intercepts=(0,) * len(kept), thresholds=kept)
            )
            complete &= not task.slice_labelled
    return Calibration.concatenate(parts), complete
