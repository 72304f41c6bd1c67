"""Training a fold's members, and asking them about the patients that they left out."""

from collections.abc import Mapping, Sequence

from ctmil.cohort import Case
from ctmil.model import Description, Member, Opinion
from ctmil.runtime.files import fingerprint
from ctmil.runtime.progress import bar
from ctmil.runtime.ranks import ALONE, ranks
from ctmil.runtime.tensors import Saved, digest
from ctmil.training.lesson import Lesson
from ctmil.training.mil import train_member
from ctmil.workflows.fitting.calibrate import calibrate_fold
from ctmil.workflows.fitting.job import Job
from ctmil.workflows.fitting.resuming import Checkpoints
from ctmil.workflows.fitting.splits import Split


def train_members(
    job: Job, lesson: Lesson, splits: Sequence[Split], checkpoints: Checkpoints, title: str
) -> dict[Split, Saved]:
    """Members on a frozen trunk are dealt out to the ranks. Any other is trained by them all."""
    dealers = ranks() if job.settings.trunk.frozen else ALONE
    own, start = dealers.share(splits), digest(lesson.encoder.state_dict())

    def obtain(split: Split) -> Saved:
        name, done = f"member-{fingerprint(split.seed_keys, start)}", 0.0

        def step(share: float) -> None:
            nonlocal done
            done += share
            advance(share)

        def train() -> Saved:
            path = checkpoints.unfinished(name)
            return train_member(lesson, split.kept, split.left_out, split.seed_keys, path, step)

        saved = checkpoints.once(name, train, lesson.ranks)
        advance(1 - done)
        return saved

    with bar(title, len(own)) as advance:
        return dict(zip(splits, dealers.join(job.map(obtain, own)), strict=True))


def calibrate_members(
    job: Job,
    lesson: Lesson,
    members: Mapping[Split, Member],
    number: int,
    encoders: tuple[int, ...],
    description: Description,
) -> Saved:
    """On what each member makes of the inner fold that it left out."""
    judges = {case: member for split, member in members.items() for case in split.left_out}

    def examine(case: Case) -> Opinion:
        judge = judges[case]
        maps, spots = lesson.maps(case, judge.encoder), lesson.spots(case, judge)
        return judge.examine(maps, lesson.slice_labelled, lesson.runtime, spots)

    opinions = ranks().join(job.map(examine, ranks().share(list(judges))), first_only=True)
    fold = ranks().lead(
        lambda: calibrate_fold(
            number, encoders, dict(zip(judges, opinions, strict=True)), description
        )
    )
    return Saved({}, fold.model_dump())
