"""What the members of a fold are trained from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.config.settings import Settings
from ctmil.model import Member, encode, spot
from ctmil.networks import Encoder
from ctmil.preprocessing.planting import on_cells
from ctmil.runtime.device import Runtime
from ctmil.runtime.ranks import ALONE, Ranks, ranks
from ctmil.training.bags import Bags, make_bags
from ctmil.training.store import Store, Stored
from ctmil.training.views import Canvases, Mirrored, View, WithLesions


@dataclass(frozen=True)
class Lesions:
    """One scan's planted slices."""

    inputs: Stored
    slices: NDArray[np.intp]
    cells: Tensor
    """[planted slice, row, column, 2]: the masks on the detector's map."""
    canvases: Stored


@dataclass(frozen=True)
class Lesson:
    """Inputs are features if the encoder is frozen, and otherwise images."""

    settings: Settings
    runtime: Runtime
    targets: Sequence[Target]
    slice_labelled: Sequence[bool]
    encoder: Encoder
    inputs: Mapping[Case, Stored]
    features: Mapping[Case, Stored] = field(default_factory=dict)
    """Before any fine-tuning, for a head that standardises."""
    mirrored: Mapping[Case, Stored] = field(default_factory=dict)
    lesions: Mapping[Case, Lesions] = field(default_factory=dict)
    images: Mapping[Case, Stored] = field(default_factory=dict)
    """For a spotter."""

    @property
    def ranks(self) -> Ranks:
        """Those that train one member. A head on stored features is too little work to divide."""
        return ALONE if self.settings.trunk.frozen else ranks()

    def maps(self, case: Case, encoder: Encoder) -> Tensor:
        """A whole scan, encoded by a trained member's encoder."""
        values = self.inputs[case].read()
        return values if self.settings.trunk.frozen else encode(encoder, values, self.runtime)

    def spots(self, case: Case, member: Member) -> Tensor | None:
        return spot([member], self.images[case].read(), self.runtime)[0] if self.images else None

    def bags(self, cases: Sequence[Case]) -> Bags:
        return make_bags(cases, self.targets, self.slice_labelled, self.settings.network.lstm)


def prepare_lesson(
    settings: Settings,
    store: Store,
    cases: Sequence[Case],
    targets: Sequence[Target],
    slice_labelled: Sequence[bool],
    encoder: Encoder,
) -> Lesson:
    frozen = settings.trunk.frozen

    def inputs(view: View | None) -> dict[Case, Stored]:
        return store.features(cases, encoder, view) if frozen else store.images(cases, view)

    plain, lesions = inputs(None), {}
    features = plain if frozen else {}
    if settings.network.standardise and not frozen:
        features = store.features(cases, encoder)
    mirrored = inputs(Mirrored()) if settings.training.mirror else {}
    if settings.network.pooling == "detector" and settings.training.planted_per_scan:
        view = WithLesions(Canvases(settings.training.planted_per_scan))
        for case, planted in inputs(view).items():
            cells = _on_cells(store.image(case, view).read()[:, -2:], encoder)
            lesions[case] = Lesions(
                planted, view.slices(case), cells, store.image(case, view.source)
            )
    return Lesson(
        settings,
        store.runtime,
        targets,
        slice_labelled,
        encoder,
        plain,
        features,
        mirrored,
        lesions,
        store.images(cases) if settings.network.spotter else {},
    )


def _on_cells(masks: Tensor, encoder: Encoder) -> Tensor:
    cells = [2 * count for count in encoder.map_shape]
    return on_cells(masks / 255, cells).permute(0, 2, 3, 1).contiguous()
