"""The labels and outlines of a member's training patients are laid out for its spotter."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.methods.dense.examples import Flags, Rows, Slices
from ctmil.scans.outline import Outline
from ctmil.tasks import Tasks
from ctmil.training.store import Stored, read_parts


def findings(tasks: Tasks) -> Flags:
    """Tells which outputs are findings. The others are classes such as "normal"."""
    each_alone = [(t, np.eye(len(t.target.outputs), dtype=np.float32)) for t in tasks]
    return ~np.concatenate([task.is_background(labels) for task, labels in each_alone])


def training_slices(cases: Sequence[Case], images: Mapping[Case, Stored], tasks: Tasks) -> Slices:
    places = [(case, index) for case in cases for index in range(case.summary.shape[0])]
    lengths = [case.summary.shape[0] for case in cases]
    flags = np.concatenate([_flags(case, tasks) for case in cases], axis=1)

    def read(rows: Rows) -> Tensor:
        return read_parts([(images[places[row][0]], places[row][1], 1) for row in rows])

    return Slices(
        read,
        lambda row: outline_masks(*places[row], images[places[row][0]], tasks),
        np.repeat(np.arange(len(cases)), lengths),
        np.repeat(pd.factorize(np.array([case.patient for case in cases]))[0], lengths),
        *flags,
    )


def outline_masks(case: Case, index: int, images: Stored, tasks: Tasks) -> NDArray[np.uint8]:
    """Returns [output, size, size] from 0 to 255, cut and resized as the slice's image is."""
    masks = np.zeros((len(findings(tasks)), *case.summary.shape[1:]), bool)
    for outline in case.outlines.get(index, ()):
        for output in np.flatnonzero(_counts_for(case, index, outline, tasks)):
            outline.as_lesion().paint(masks[output])
    size = images.shape[-1]
    return np.stack([images.transform.to_image(mask * np.uint8(255), size) for mask in masks])


def outlined(case: Case, tasks: Tasks) -> Flags:
    """Tells for each [slice, output] whether it has an outline."""
    flags = np.zeros((case.summary.shape[0], len(case.labels)), bool)
    for index, own in case.outlines.items():
        flags[index] = np.any([_counts_for(case, index, one, tasks) for one in own], axis=0)
    return flags


def _counts_for(case: Case, index: int, outline: Outline, tasks: Tasks) -> Flags:
    outputs = [output for task in tasks for output in task.target.outputs]
    return case.may_show(index, outline, outputs) & findings(tasks)


def _flags(case: Case, tasks: Tasks) -> Flags:
    """Returns [4, slice, output]: outlined, negative, positive and suspected."""
    known, drawn = np.hstack([t.known_slices(case) for t in tasks]), outlined(case, tasks)
    unknown, positive = np.isnan(known), known == 1
    negative = (known == 0) | (unknown & (case.labels == 0))
    suspected = unknown & (case.labels == 1) & ~(positive | drawn).any(axis=0)
    return np.asarray(np.stack([drawn, negative, positive, suspected]) & findings(tasks))
