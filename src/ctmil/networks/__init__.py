"""These building blocks are ordinary torch modules: tensors go in, and tensors come out."""

from ctmil.networks.encoder import Encoder
from ctmil.networks.head import Head
from ctmil.networks.hilo import HiLo
from ctmil.networks.lstm import WindowLSTM
from ctmil.networks.pooling import GatedAttention, MaxPooling, MeanPooling, Pooled, Pooling

__all__ = [
    "Encoder",
    "GatedAttention",
    "Head",
    "HiLo",
    "MaxPooling",
    "MeanPooling",
    "Pooled",
    "Pooling",
    "WindowLSTM",
]
