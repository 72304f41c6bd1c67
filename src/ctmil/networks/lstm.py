"""An LSTM gives each slice the context of its neighbours."""

import torch
from torch import Tensor, nn


class WindowLSTM(nn.Module):
    """One LSTM runs from a zero state over every run of `window_slices` adjacent slices.

    It takes [slice, feature] and returns the last hidden states, [window, width]. A scan shorter
    than the window is one shorter window.
    """

    def __init__(self, features: int, width: int = 256, window_slices: int = 5) -> None:
        super().__init__()
        self.width, self.window_slices = width, window_slices
        self.lstm = nn.LSTM(features, width, batch_first=True)

    def forward(self, slices: Tensor) -> Tensor:
        count, device = slices.shape[0], slices.device
        span = torch.sym_min(self.window_slices, count)
        starts = torch.arange(count - span + 1, device=device)
        # An exported LSTM has a fixed length, so a short scan is padded and read at its own end.
        index = starts[:, None] + torch.arange(self.window_slices, device=device)
        windows = slices.float().index_select(0, index.clamp(max=count - 1).flatten())
        # Rounding would build up along the recurrence, which is cheap in any case.
        with torch.autocast(device.type, enabled=False):
            states: Tensor = self.lstm(windows.view(*index.shape, slices.shape[1]))[0]
        return states.index_select(1, starts.new_full([1], span - 1))[:, 0]


def spread_windows(values: Tensor, slices: int) -> Tensor:
    """Turns [window, ...] into [slice, ...], by the mean of the windows that cover each slice."""
    windows = values.shape[0]
    index = torch.arange(slices, device=values.device)[:, None]
    starts = index - torch.arange(slices - windows + 1, device=values.device)
    covers = ((starts >= 0) & (starts < windows)).to(values.dtype)
    covers = covers.view(*covers.shape, *[1] * (values.dim() - 1))
    return (values[starts.clamp(0, windows - 1)] * covers).sum(dim=1) / covers.sum(dim=1)
