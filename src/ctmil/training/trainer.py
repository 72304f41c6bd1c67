"""A trainer runs the loop for one member, on behalf of its method."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ctmil.config.settings import Training
from ctmil.networks.fusion import trainable
from ctmil.runtime.progress import Advance
from ctmil.runtime.ranks import Ranks
from ctmil.training.bags import Batch
from ctmil.training.checkpoint import Checkpoint, History
from ctmil.training.loop import Schedule, fit
from ctmil.training.member import Member
from ctmil.training.objective import BagObjective


@dataclass
class Trainer:
    settings: Training
    epochs: int
    seed_keys: Sequence[int]
    rng: np.random.Generator
    """The member's loop draws from it alone, so that a checkpoint can hold its state."""
    checkpoint_path: Path
    advance: Advance
    group: Ranks
    history: History = field(default_factory=list, init=False)
    seconds: float = field(default=0, init=False)

    def fit(self, objective: BagObjective, share_of_work: float = 1) -> None:
        """Runs Adam on the objective's bags, from the checkpoint if there is one."""
        settings, member = self.settings, objective.member

        def epoch(rng: np.random.Generator | None) -> list[Batch]:
            batches = objective.bags.batches(settings.scans_per_step, settings.slices_per_step, rng)
            return batches[: settings.steps_per_epoch]

        steps, cosine = self.epochs * len(epoch(None)), settings.schedule == "cosine"
        schedule = Schedule(steps, cosine, settings.keep == "best", settings.patience)
        checkpoint = Checkpoint(self.checkpoint_path, self.rng)
        with trainable(member.encoder) if objective.source.trains_encoder else nullcontext():
            self.history = fit(
                objective,
                adam(member, settings),
                (epoch(self.rng) for _ in range(self.epochs)),
                schedule,
                lambda share: self.advance(share * share_of_work),
                checkpoint,
            )
        member.network.requires_grad_(False)
        self.seconds = checkpoint.seconds

    def once[Result](self, work: Callable[[], Result]) -> Result:
        """Does work that cannot be divided. All that train this member get its result."""
        return self.group.on_rank_zero(work)

    def map[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Divides work among all that train this member. The results must be on the CPU."""
        return self.group.all_gather(map(work, self.group.shard(items)))


def adam(member: Member, settings: Training) -> torch.optim.Adam:
    by_factor: dict[float, list[Tensor]] = defaultdict(list)
    for name, parameter in member.network.named_parameters():
        if parameter.requires_grad:
            by_factor[member.network.rate_factor(name, settings)].append(parameter)
    for parameter in member.encoder.parameters():
        if parameter.requires_grad:
            by_factor[settings.trunk_rate_factor].append(parameter)
    groups = [{"params": p, "lr": settings.learning_rate * f} for f, p in by_factor.items()]
    return torch.optim.Adam(groups, weight_decay=settings.weight_decay, fused=True)
