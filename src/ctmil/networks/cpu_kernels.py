"""These layers reach the stock numbers more cheaply on a CPU. See `benchmarks/kernels.py`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_TINY_SIDE = 4


class MaxPool(nn.MaxPool2d):
    """The stock kernel always records where each maximum was, which only a gradient needs."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad or not maps.is_cpu or torch.compiler.is_exporting():
            return super().forward(maps)  # type: ignore[no-any-return]
        side, stride, padding = self.kernel_size, self.stride, self.padding
        assert isinstance(side, int) and isinstance(stride, int) and isinstance(padding, int)
        for axis in (2, 3):
            maps = _running_maximum(maps.movedim(axis, 0), side, stride, padding).movedim(0, axis)
        return maps


def _running_maximum(values: Tensor, side: int, stride: int, padding: int) -> Tensor:
    """Pools along the first axis, with a window of 2 and no padding, or of 3 and padding."""
    count = (len(values) + 2 * padding - side) // stride + 1
    even, odd = values[::stride][:count], values[1::stride][:count]
    if len(odd) < count:
        odd = torch.cat([odd, even[-1:]])
    result = torch.maximum(even, odd)
    if padding:
        result[1:].clamp_(min=odd[:-1])
    return result


class Convolution(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.weight, self.bias)


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Applies a padded 3×3 convolution, as fast on the tiny maps of patches as on large ones.

    The CPU's kernel loads each weight once for a row of the map, which is wasteful when a row is a
    few pixels. So the batch becomes the innermost axis of a volume, and a row is the whole batch.
    """
    if torch.compiler.is_exporting() or not maps.is_cpu or maps.shape[-1] > _TINY_SIDE:
        return functional.conv2d(maps, weight, bias, padding=1)
    if maps.shape[2:] == (1, 1):
        return functional.linear(maps[:, :, 0, 0], weight[:, :, 1, 1], bias)[..., None, None]
    volume, padding = maps.permute(2, 3, 0, 1).contiguous(), (1, 1, 0)
    if weight.requires_grad and len(volume) < 3:
        # If oneDNN 3.12 pads a volume shallower than the kernel, its bfloat16 gradient is garbage.
        volume, padding = functional.pad(volume, [0] * 6 + [1, 1]), (0, 1, 0)
    result = functional.conv3d(
        volume[None].permute(0, 4, 1, 2, 3), weight[..., None], bias, 1, padding
    )
    return result.squeeze(0).permute(3, 0, 1, 2)


def use_cpu_kernels(network: nn.Module) -> None:
    """Replaces the stock layers inside a network by these. The parameters stay the same objects."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if replacement := _faster(module):
            network.set_submodule(name, replacement.train(module.training))


def _faster(module: nn.Module) -> nn.Module | None:
    if type(module) is nn.MaxPool2d and not module.ceil_mode:
        shape = (module.kernel_size, module.stride, module.padding, module.dilation)
        return MaxPool(*shape) if shape in ((2, 2, 0, 1), (3, 2, 1, 1)) else None
    if type(module) is not nn.Conv2d or (module.groups, module.padding_mode) != (1, "zeros"):
        return None
    layout = (module.kernel_size, module.stride, module.padding, module.dilation)
    if layout != ((3, 3), (1, 1), (1, 1), (1, 1)):
        return None
    # On the meta device, the new layer draws no random numbers for weights of its own.
    faster = Convolution(module.in_channels, module.out_channels, 3, padding=1, device="meta")
    faster.weight, faster.bias = module.weight, module.bias
    for name, buffer in module.named_buffers():
        faster.register_buffer(name, buffer)
    return faster
