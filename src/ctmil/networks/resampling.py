"""Maps are brought to another size in the same way on every device."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def average_to(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """Adaptive average pooling. An Apple GPU has none for sizes that do not divide."""
    rows, columns = shape
    if maps.is_mps and (maps.shape[-2] % rows or maps.shape[-1] % columns):
        return average_to(maps.cpu(), shape).to(maps.device)
    return functional.adaptive_avg_pool2d(maps, (rows, columns))
