"""Scoring each scan by the fold that never saw it."""

from collections.abc import Mapping

from torch import Tensor

from ctmil.cohort import Case
from ctmil.model import Model, Prediction, encode
from ctmil.networks import Encoder
from ctmil.runtime.ranks import ranks
from ctmil.training.store import Stored
from ctmil.workflows.fitting.job import Job


def predict_held_out(
    job: Job, model: Model, inputs: Mapping[Case, Stored] | None = None
) -> dict[Case, Prediction]:
    """On the first rank. `inputs` are those of each scan's own fold, where they are at hand."""
    frozen, store = job.settings.trunk.frozen, job.store
    by_fold, found = {}, dict(inputs or {})
    for fold, members in zip(model.description.folds, model.members, strict=True):
        description = model.description.model_copy(update={"folds": (fold,)})
        by_fold[fold.number] = Model(description, [members], model.runtime)
        if missing := [c for c in job.cohort.cases if c.fold == fold.number and c not in found]:
            found |= (
                store.features(missing, members[0].encoder) if frozen else store.images(missing)
            )

    def predict(case: Case) -> Prediction:
        def maps(encoder: Encoder) -> Tensor:
            values = found[case].read()
            return values if frozen else encode(encoder, values, model.runtime)

        images = store.image(case).read() if job.settings.network.spotter else None
        return by_fold[case.fold or 0].predict_encoded(maps, images, found[case].placement)

    cases = [case for case in job.cohort.cases if case in found]
    predictions = ranks().join(job.map(predict, ranks().share(cases)), first_only=True)
    return dict(zip(cases, predictions, strict=ranks().first))
