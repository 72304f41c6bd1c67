"""HiLo attention within one slice (Pan et al., 2022)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class HiLo(nn.Module):
    """⌊high_fraction · heads⌋ heads attend inside windows; the rest attend to the windows' means.

    Takes and returns [slice, row, column, feature], with the high heads' features first.
    """

    def __init__(
        self, features: int, heads: int = 16, high_fraction: float = 0.5, window: int = 2
    ) -> None:
        super().__init__()
        if features % heads:
            raise ValueError(f"{features} features cannot be shared among {heads} heads.")
        self.window = window
        self.head_width = features // heads
        # The allowance keeps a product such as 0.29 · 100 from rounding down a head.
        high_heads = math.floor(high_fraction * heads + 1e-9) if window > 1 else 0
        high, low = high_heads * self.head_width, (heads - high_heads) * self.head_width
        self.high = _Branch(features, high) if high else None
        self.low = _Branch(features, low) if low else None

    def forward(self, maps: Tensor) -> Tensor:
        count, rows, columns, _ = maps.shape
        side = self.window
        if rows % side or columns % side:
            maps = functional.pad(maps, (0, 0, 0, -columns % side, 0, -rows % side))
        down, across = maps.shape[1] // side, maps.shape[2] // side
        windows = maps.reshape(count, down, side, across, side, -1).transpose(2, 3)
        windows = windows.reshape(count, down * across, side * side, -1)
        parts = []
        if self.high:
            tokens = windows.flatten(0, 1)
            parts.append(self.high(tokens, tokens, self.head_width))
        if self.low:
            parts.append(self.low(windows.flatten(1, 2), windows.mean(dim=2), self.head_width))
        joined = torch.cat([part.view(count, down, across, side, side, -1) for part in parts], -1)
        return joined.transpose(2, 3).flatten(3, 4).flatten(1, 2)[:, :rows, :columns]


class _Branch(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(features, width, bias=False)
        self.key_value = nn.Linear(features, 2 * width, bias=False)
        self.output = nn.Linear(width, width)

    def forward(self, askers: Tensor, sources: Tensor, head_width: int) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (-1, head_width)).transpose(1, 2)
            for part in (self.query(askers), *self.key_value(sources).chunk(2, dim=-1))
        )
        # On so few tokens this is several times faster than the fused attention kernel.
        weights = (key @ query.mT / math.sqrt(head_width)).softmax(dim=-2)
        mixed = weights.mT @ value
        result: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return result
