"""Attention MIL is built, fitted and described here. A subclass changes how it aggregates."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ctmil.config.settings import Training
from ctmil.errors import InputError
from ctmil.methods.attention.network import AttentionMIL, scan_logits
from ctmil.methods.attention.settings import AttentionArchitecture
from ctmil.methods.method import Encoding, Method
from ctmil.networks import (
    Encoder,
    GatedAttention,
    Head,
    HiLo,
    MaxPooling,
    MeanPooling,
    Pooling,
    WindowLSTM,
)
from ctmil.networks.head import Context
from ctmil.preprocessing.crop import WHOLE_SLICE, Grid
from ctmil.training.bags import Batch
from ctmil.training.member import Member
from ctmil.training.objective import BagObjective, TrainingData, labels_of
from ctmil.training.trainer import Trainer


class AttentionMethod(Method):
    """It pools by gated attention, after HiLo within slices and an LSTM across them if asked."""

    architecture_type = AttentionArchitecture
    architecture: AttentionArchitecture

    pooled_by = "gated attention (Ilse et al., 2018)"
    attention_layers: tuple[str, ...] = ("pooling.gates", "pooling.scorer")
    """`training.attention_rate_factor` applies to the layers of these names."""

    def pooling(self, features: int, outputs: int) -> Pooling:
        return GatedAttention(features, outputs, self.architecture.attention_width)

    def context(self) -> dict[str, Context]:
        """Returns the modules that look across slices, in order, each under its description."""
        shape = self.architecture
        lstm = partial(WindowLSTM, width=shape.lstm_width, window_slices=shape.window_slices)
        return {f"an LSTM over windows of {shape.window_slices} slices": lstm} if shape.lstm else {}

    def build(self, encoder: Encoder, outputs: int) -> AttentionMIL:
        shape = self.architecture
        head = Head(
            encoder.features,
            partial(self.pooling, outputs=outputs),
            standardise=bool(shape.standardise),
            width=shape.width,
            hilo=self._hilo if shape.hilo else None,
            hilo_residual=shape.hilo_residual,
            context=list(self.context().values()),
            whole_slices=shape.instance == "slice",
        )
        for name, parameter in head.pooling.named_parameters():
            if shape.neutral_start and not name.startswith("gates"):
                nn.init.zeros_(parameter)
        return AttentionMIL(head, self.attention_layers, shape.locate)

    def locate_cells(self, encoder: Encoder) -> Grid:
        return super().locate_cells(encoder) if self.architecture.locate else WHOLE_SLICE

    def fit(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        self.standardise(member, data)
        trainer.fit(self.objective(member, data, trainer))

    def objective(self, member: Member, data: TrainingData, trainer: Trainer) -> BagObjective:
        return AttentionObjective(member, data, trainer.settings, trainer.rng)

    def describe_network(self, encoding: Encoding) -> str:
        shape, context = self.architecture, self.context()
        steps = [encoding.clause, *[f"HiLo attention with {shape.heads} heads"] * shape.hilo]
        instances = "slices" if context or shape.instance == "slice" else encoding.cells
        text = (
            f"{', then '.join([*steps, *context])}, and the "
            f"{'windows' if shape.lstm else instances} were pooled by {self.pooled_by}."
        )
        if encoding.slice_labelled:
            text += " With slice labels, a scan's logit was the mean of its three highest slices'."
            text += encoding.smoothed * (
                " Each slice's own logit was blended with its neighbours', by a weight chosen in "
                "inner validation."
            )
        return text

    def describe_training(self, settings: Training) -> str:
        if settings.attention_rate_factor == 1 or not self.attention_layers:
            return ""
        return f"The attention learned at {settings.attention_rate_factor:g} times that rate."

    def _hilo(self, features: int) -> HiLo:
        shape = self.architecture
        if features % shape.heads:
            raise InputError(
                f"HiLo cannot share {features} features among {shape.heads} heads. "
                "Set network.width to a multiple of network.heads."
            )
        return HiLo(features, shape.heads, shape.high_fraction, shape.hilo_window)


class MeanMethod(AttentionMethod):
    pooled_by = "their mean"
    attention_layers = ()

    def pooling(self, features: int, outputs: int) -> Pooling:
        return MeanPooling(features, outputs)


class MaxMethod(AttentionMethod):
    pooled_by = "their highest logit"
    attention_layers = ()

    def pooling(self, features: int, outputs: int) -> Pooling:
        return MaxPooling(features, outputs)


class AttentionObjective(BagObjective):
    """The loss is that of the labelled scans plus that of the labelled slices."""

    def batch_loss(self, features: Tensor, batch: Batch, mirrored: bool) -> Tensor:
        network = self.member.network
        assert isinstance(network, AttentionMIL)
        lengths, (of_scans, of_slices) = [len(bag) for bag in batch], labels_of(batch)
        loss = features.new_zeros((), dtype=torch.float32)
        if not np.isnan(of_scans).all():
            result = network.head.forward_bags(features, lengths)
            logits = scan_logits(result, lengths, self.member.tasks)
            loss = loss + self.scan_loss(logits, self.on_device(of_scans))
        if not np.isnan(of_slices).all():
            logits = network.head.forward_slices(features, lengths)
            loss = loss + self.slice_loss(logits, self.on_device(of_slices))
        return loss
