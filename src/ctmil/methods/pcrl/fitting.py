"""PCRL is run for `pretrain`, and on the training patients of a fold."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ctmil.cohort import Case
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.methods.pcrl.corpus import Corpus
from ctmil.methods.pcrl.network import PCRL
from ctmil.methods.pcrl.objective import PCRLObjective
from ctmil.methods.pcrl.settings import Pretraining
from ctmil.networks import Encoder
from ctmil.networks.fusion import trainable
from ctmil.runtime.cache import cache_path
from ctmil.runtime.device import Runtime, seeded
from ctmil.runtime.executor import once
from ctmil.runtime.progress import bar
from ctmil.runtime.tensors import Saved, digest, on_cpu, read_if_whole, write_tensors
from ctmil.training.checkpoint import Checkpoint, Checkpoints, History
from ctmil.training.loop import Schedule, fit
from ctmil.training.parallel import all_ranks_in
from ctmil.training.sources import BagSource

_POINTS_ON_CURVE = 50


def pretrain_in_fold(
    source: BagSource,
    cases: Sequence[Case],
    settings: Settings,
    checkpoints: Checkpoints,
    name: str,
) -> Encoder:
    """Labels play no part, so runs on the same patients share the result through the cache."""
    start, runtime = source.encoder, source.store.runtime

    def learn(checkpoint_path: Path) -> Saved:
        scans = list(source.store.images(cases).values())
        corpus = Corpus.of(scans, [np.ones(scan.shape[0], bool) for scan in scans], settings)
        network = (start.settings.name, start.settings.normalise, digest(start.state_dict()))
        data = ([scan.path.name for scan in scans], corpus.side)
        entry = cache_path(
            "encoders", network, data, settings.pretraining, settings.seed, str(runtime)
        )
        if saved := once(read_if_whole)(entry):
            return saved
        trained, _ = run_pcrl(start, corpus, settings, runtime, checkpoint_path)
        weights = once(on_cpu)(trained.ordinary.encoder.state_dict())
        once(write_tensors)(entry, weights)
        return Saved(weights, None)

    encoder = copy.deepcopy(start)
    # The run keeps its own copy, because the cache may be pruned before it is resumed.
    encoder.load_state_dict(checkpoints.resume(name, learn).tensors)
    return encoder


def run_pcrl(
    start: Encoder, corpus: Corpus, settings: Settings, runtime: Runtime, checkpoint_path: Path
) -> tuple[PCRL, History]:
    """Trains a copy of `start`, which ends as `ordinary.encoder`."""
    own = settings.pretraining
    stride = math.ceil(own.steps / _POINTS_ON_CURVE)
    with seeded(settings.seed) as rng, bar("Pre-training", 1) as advance:
        network = PCRL(copy.deepcopy(start), corpus.side, own.queue_size).to(runtime.device)
        epochs = (
            (corpus.draw(own.batch_patches, rng) for _ in range(min(stride, own.steps - at)))
            for at in range(0, own.steps, stride)
        )
        with trainable(network.ordinary), all_ranks_in(network) as parallel:
            if own.batch_patches < parallel.group.count:
                raise InputError(
                    f"{parallel.group.count} ranks cannot share {own.batch_patches} patches. "
                    "Raise pretraining.batch_patches."
                )
            objective = PCRLObjective(network, own, runtime, parallel)
            checkpoint = Checkpoint(checkpoint_path, rng, torch.default_generator)
            optimiser, schedule = optimiser_for(network, own), Schedule(own.steps)
            return network, fit(objective, optimiser, epochs, schedule, advance, checkpoint)


def optimiser_for(network: PCRL, settings: Pretraining) -> torch.optim.Optimizer:
    learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "adam":
        return torch.optim.AdamW(learning, rate, weight_decay=decay, fused=True)
    return torch.optim.SGD(learning, rate, settings.momentum, weight_decay=decay, fused=True)
