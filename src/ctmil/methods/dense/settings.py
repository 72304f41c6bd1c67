"""The default method adds these keys to the `network` and `training` settings."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from ctmil.config.inputs import Section
from ctmil.methods.settings import Architecture, Fraction

if TYPE_CHECKING:
    from ctmil.config.settings import Settings


class DenseArchitecture(Architecture):
    spotter: bool = False
    """The detector is given a small network's view of the pixels, and a map twice as fine."""
    atlas: bool = False
    """A lesion counts for more where the spotter found those of the training patients."""
    overview: bool = False
    """A summary of the whole scan is scored too, as far as inner validation bears it out."""


class DenseTraining(Section):
    planted_per_scan: NonNegativeInt | None = None
    """This many slices get a made-up lesion. Without a value, the cohort decides."""
    spotter_steps: PositiveInt | None = None
    """Without a value, they follow from the size of the cohort."""
    positive_share: Fraction = 0.35
    """The detector takes this share of a positive scan's slices as positive."""


def refuse_conflicts(settings: Settings) -> None:
    network = settings.network
    across = network.hilo or network.lstm or network.instance == "slice"
    if network.pooling == "detector" and (across or not settings.trunk.fine_map):
        raise ValueError(
            "The detector needs trunk.fine_map, which embeddings and trunks without a map do not "
            "have. It takes no HiLo, LSTM or slice instances. For those, use another --preset or "
            "set network.pooling=attention."
        )
    taught = settings.outlines.train_masks or settings.outlines.train_boxes
    if taught and not (network.pooling == "detector" and network.spotter):
        raise ValueError(
            "Only the spotter learns from --train-masks and --train-boxes, and these settings have "
            "none. Use --preset auto on the scans themselves, or leave the outlines out."
        )
