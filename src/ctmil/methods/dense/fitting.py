"""A member's spotter is trained before its detector, and gets its share of the score after it."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.methods.dense.examples import Rows, auroc
from ctmil.methods.dense.objective import clear_rows
from ctmil.methods.dense.planting import KINDS
from ctmil.methods.dense.spotter import Spotter
from ctmil.methods.dense.spotting import CanvasPool, SpotterTraining
from ctmil.methods.dense.spotting_detector import SpottingDetector
from ctmil.methods.dense.supervision import findings, training_slices
from ctmil.methods.dense.views import Canvases
from ctmil.runtime.cache import cache_path
from ctmil.runtime.device import seeded
from ctmil.runtime.files import fingerprint
from ctmil.runtime.progress import Advance
from ctmil.runtime.tensors import Saved, on_cpu, read_if_whole, write_tensors
from ctmil.scans.outline import outlines_hash
from ctmil.tasks import Labels, Tasks
from ctmil.training.member import Member
from ctmil.training.objective import TrainingData
from ctmil.training.store import read_parts
from ctmil.training.trainer import Trainer

_LEAST_CLEAR_SHARE = 1 / 3
_PLANTED_SHARE_OF_STEPS = 2 / 3
_OUTLINE_EFFORT = 3
"""With outlines, the second stage takes this many times as many steps."""
_SHARES = np.linspace(0, 1, 5)
_AUROC_SCALE = 0.02


def fit_spotter(
    member: Member, canvases: Canvases, data: TrainingData, trainer: Trainer, advance: Advance
) -> tuple[dict[str, Tensor], list[int]]:
    """Returns the spotter's weights, and the kind of planted lesion that each output resembles."""
    stored, store, tasks = data.source.images(canvases), data.source.store, member.tasks
    chosen = {case: canvases.slices(case) for case in data.training}
    rows = clear_rows(chosen, tasks, _LEAST_CLEAR_SHARE)
    clear = {case: tasks.clear_slices(case)[own] for case, own in chosen.items()}

    def read(some: Rows) -> Tensor:
        return read_parts([(stored[rows[at][0]], rows[at][1], 1) for at in some])

    pool = CanvasPool(read, np.array([clear[case][row] for case, row in rows]))
    # A spotter follows from its training patients alone, so members that have the same share one.
    scans = fingerprint([case.summary.content_hash for case in data.training])
    keys, steps = (trainer.seed_keys[0], int(scans, 16)), trainer.settings.spotter_steps or 1
    with seeded(*keys) as rng:
        spotter = Spotter(member.encoder.channels, len(KINDS), batch_norm=True)
    training = SpotterTraining(spotter, pool, store.recipe.windows, store.runtime, rng)
    spotter.to(store.runtime.device)
    slices = training_slices(data.training, data.source.images(), tasks)
    first = max(1, round(steps * _PLANTED_SHARE_OF_STEPS))
    second = max(1, steps - first) * (_OUTLINE_EFFORT if slices.outlined.any() else 1)

    def learn_planted() -> Saved:
        training.learn_planted(first, lambda share: advance(share / 2))
        return Saved(on_cpu(spotter.state_dict()), None)

    def learn_findings() -> Saved:
        spotter.load_state_dict(_cached(planted, learn_planted, advance, 1 / 2).tensors)
        training.rng = np.random.default_rng([1, *keys])
        kinds = training.choose_kinds(slices)
        training.learn_findings(slices, kinds, second, lambda share: advance(share / 2))
        return Saved(on_cpu(spotter.fused().state_dict()), kinds)

    # Labels only choose the slices of the first stage, so runs on other labels can often use it.
    places = [(stored[case].path.name, row) for case, row in rows]
    planted = fingerprint(keys, str(store.runtime), places, pool.clear.tolist(), first)
    images = [data.source.images()[case].path.name for case in data.training]
    outlines = [outlines_hash(case.outlines) for case in data.training]
    outputs = [task.target.outputs for task in tasks]
    taught = fingerprint(planted, second, images, outlines, outputs, slices.fingerprint)
    saved = _cached(taught, learn_findings, advance, 1)
    return saved.tensors, saved.details


def _cached(key: str, learn: Callable[[], Saved], advance: Advance, share: float) -> Saved:
    if saved := read_if_whole(entry := cache_path("encoders", "spotter", key)):
        advance(share)
        return saved
    saved = learn()
    write_tensors(entry, saved.tensors, saved.details)
    return saved


def choose_shares(
    network: SpottingDetector, tasks: Tasks, logits: Mapping[Case, tuple[Tensor, Tensor]]
) -> Tensor:
    """`logits` are the detector's and the spotter's own, for the slices of validation scans.

    A few patients cannot tell similar shares apart, so each task takes a mean of the shares, in
    which those that rank the labels better weigh more.
    """
    shares, is_finding = torch.zeros(network.outputs), findings(tasks)
    of_slices = np.vstack([tasks.slice_targets(case) for case in logits])
    of_scans = np.stack([case.labels for case in logits])
    merits = np.zeros((len(_SHARES), network.outputs))
    for merit, share in zip(merits, _SHARES, strict=True):
        blends = [torch.lerp(*both, share) for both in logits.values()]
        slices = tasks.log_odds(torch.cat(blends)).numpy()
        scans = torch.stack([network.pool_scan(blend, tasks) for blend in blends]).numpy()
        by_slice = (of_slices == 1).any(axis=0)
        merit[:] = np.where(by_slice, _aurocs(slices, of_slices), _aurocs(scans, of_scans))
    for task in tasks:
        own = merits[:, task.span][:, is_finding[task.span]].mean(axis=1)
        shares[task.span] = np.average(_SHARES, weights=np.exp((own - own.max()) / _AUROC_SCALE))
    return shares


def _aurocs(scores: NDArray[np.float32], labels: Labels) -> list[float]:
    return [auroc(a[b == 1], a[b == 0]) for a, b in zip(scores.T, labels.T, strict=True)]
