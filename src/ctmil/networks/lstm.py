"""Context across slices."""

import torch
from torch import Tensor, nn


class WindowLSTM(nn.Module):
    """One LSTM, run from a zero state over every run of `window_slices` adjacent slices.

    Takes [slice, feature] and returns the last hidden states, [window, width]. A scan shorter
    than the window is one shorter window.
    """

    def __init__(self, features: int, width: int = 256, window_slices: int = 5) -> None:
        super().__init__()
        self.window_slices = window_slices
        self.lstm = nn.LSTM(features, width, batch_first=True)

    def forward(self, slices: Tensor) -> Tensor:
        windows = slices.float().unfold(0, min(self.window_slices, len(slices)), 1)
        # Rounding would build up along the recurrence, which is cheap in any case.
        with torch.autocast(slices.device.type, enabled=False):
            _, (hidden, _) = self.lstm(windows.transpose(1, 2))
        last: Tensor = hidden[0]
        return last


def spread_windows(values: Tensor, slices: int) -> Tensor:
    """[window, ...] as [slice, ...]: the mean over the windows that cover each slice."""
    span = slices - len(values) + 1
    index = torch.arange(slices, device=values.device)[:, None]
    starts = index - torch.arange(span, device=values.device)
    covers = ((starts >= 0) & (starts < len(values))).to(values.dtype)
    covers = covers.view(*covers.shape, *[1] * (values.dim() - 1))
    return (values[starts.clamp(0, len(values) - 1)] * covers).sum(dim=1) / covers.sum(dim=1)
