"""A transformer aggregates the slices, in the manner of TransMIL (Shao et al., 2021).

A scan has few enough slices for exact attention, so Nyström's approximation is not needed. The
slices lie in a row, so the positional convolutions have one dimension and not two.
"""

from torch import Tensor, nn
from torch.nn import functional

from ctmil.methods.attention.method import AttentionMethod
from ctmil.networks import Pooling
from ctmil.networks.head import Context

_WIDTH, _HEADS = 128, 8
_REACHES = (1, 2, 3)


class SelfAttention(nn.Module):
    """It is a residual layer on [slice, width] that starts as the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.query_key_value = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.output = nn.Linear(_WIDTH, _WIDTH, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, slices: Tensor) -> Tensor:
        parts = self.query_key_value(slices).unflatten(-1, (3, 1, _HEADS, -1))
        mixed = functional.scaled_dot_product_attention(*parts.permute(1, 2, 3, 0, 4).unbind())
        result: Tensor = slices + self.output(mixed[0].transpose(0, 1).flatten(1))
        return result


class SliceTransformer(nn.Module):
    """Two layers of self-attention enclose convolutions that tell each slice of its neighbours."""

    width = _WIDTH

    def __init__(self, features: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Linear(features, _WIDTH), nn.ReLU())
        self.first, self.second = SelfAttention(), SelfAttention()
        self.positions = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 2 * reach + 1, padding=reach, groups=_WIDTH)
            for reach in _REACHES
        )
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, slices: Tensor) -> Tensor:
        row = self.first(self.embedding(slices)).T[None]
        row = sum((convolution(row) for convolution in self.positions), row)
        result: Tensor = self.norm(self.second(row[0].T)).float()
        return result


class ClassTokenPooling(Pooling):
    """Each output has a learned token, which attends to the slices and is then classified."""

    def __init__(self, features: int, outputs: int) -> None:
        super().__init__(features, outputs)
        self.tokens = nn.Linear(features, outputs)

    def _salience_layers(self) -> list[nn.Linear]:
        return [self.tokens]

    def _salience(self, hidden: Tensor, logits: Tensor) -> Tensor:
        return hidden.float()


class TransformerMethod(AttentionMethod):
    pooled_by = "the attention of a class token"
    attention_layers = ("context", "pooling.tokens")

    def context(self) -> dict[str, Context]:
        words = "a two-layer transformer across the slices (after Shao et al., 2021)"
        return super().context() | {words: SliceTransformer}

    def pooling(self, features: int, outputs: int) -> Pooling:
        return ClassTokenPooling(features, outputs)
