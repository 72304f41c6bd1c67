"""This convolution reaches the stock numbers more cheaply on a CPU, where maps are tiny."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_TINY_SIDE = 4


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
    """Replaces the stock 3×3 convolutions inside a network. The parameters stay the same."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if replacement := _faster(module):
            network.set_submodule(name, replacement.train(module.training))


def _faster(module: nn.Module) -> nn.Module | None:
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
