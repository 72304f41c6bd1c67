"""An encoder is a trunk that has been made ready for CT."""

from contextlib import nullcontext, suppress
from itertools import chain

import numpy as np
import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn

from ctmil.config.settings import Trunk
from ctmil.errors import InputError
from ctmil.networks.chunks import over_images
from ctmil.networks.cpu_kernels import use_cpu_kernels
from ctmil.networks.density import density_histograms
from ctmil.networks.fusion import fuse_batch_norm
from ctmil.networks.hub import Blueprint
from ctmil.networks.own import OwnTrunk
from ctmil.networks.resampling import average_to
from ctmil.networks.trunks import Built, build_trunk
from ctmil.preprocessing.crop import Grid
from ctmil.runtime.device import Runtime, upload

# Kernels are compiled for each batch size, so batches of patches are rounded up to few sizes.
_PATCH_MULTIPLE = 16


class Encoder(nn.Module):
    """It turns 8-bit images [slice, channel, size, size] into maps [slice, row, column, feature].

    It is built frozen. Batch norm keeps its statistics and dropout is off even when it is
    fine-tuned, so a slice's features never depend on the slices beside it. The user's `own` module,
    if there is one, takes the place of the trunk that `settings` name.
    """

    def __init__(
        self,
        settings: Trunk,
        channels: int = 1,
        size: int = 256,
        own: nn.Module | None = None,
        blueprint: Blueprint | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.channels, self.size = settings, channels, size
        self.side = settings.patch_size or size
        example = torch.zeros(1, channels, self.side, self.side)
        if own is None:
            built = build_trunk(settings.name, settings.weights, self.side, blueprint)
            _tailor(built.network.eval(), settings.name, example)
        else:
            wrapped = OwnTrunk(own, channels, self.side)
            built = Built(wrapped, wrapped.stride, grey_mean=0.0, grey_deviation=1.0)
        self.trunk, self.stride, self.blueprint = built.network, built.stride, built.blueprint
        self.shift = built.grey_mean if settings.normalise else 0.0
        self.gain = 1 / built.grey_deviation if settings.normalise else 1.0
        self.requires_grad_(False)
        _, self.features, rows, columns = self._encode(example).shape
        coarse = self._join(self.pyramid(example)).shape[1] if settings.fine_map else self.features
        self.fine_features = (self.features - coarse) // 4
        self.map_shape = (size // self.side,) * 2 if settings.patch_size else (rows, columns)

    def train(self, mode: bool = True) -> Encoder:
        return super().train(False)

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def forward(self, images: Tensor) -> Tensor:
        if not self.settings.patch_size:
            return self._encode(images).permute(0, 2, 3, 1)
        patches, index = cut_patches(images, self.side), None
        if not torch.compiler.is_exporting():
            patches, index = _distinct(patches)
        features = self._encode(patches).mean(dim=(2, 3), dtype=torch.float32)
        if index is not None:
            features = features.index_select(0, index.to(self.device))
        return features.view(len(images), *self.map_shape, -1)

    @torch.no_grad()
    def encode_scan(self, images: Tensor, runtime: Runtime) -> Tensor:
        """Returns a whole scan's maps, rounded alike whether or not they pass through the cache."""
        return over_images(lambda chunk: self(chunk).to(runtime.dtype), images, runtime)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Returns every stage as [image, feature, row, column]. The images run from 0 to 1."""
        images = ((images - self.shift) * self.gain).contiguous(memory_format=torch.channels_last)
        stages: list[Tensor] = self.trunk(images)
        if getattr(self.trunk, "output_fmt", None) == "NHWC":
            return [stage.permute(0, 3, 1, 2) for stage in stages]
        return stages

    def own_response(self) -> tuple[float, ...]:
        """The result is empty unless the trunk is the user's module."""
        return tuple(self.trunk.response()) if isinstance(self.trunk, OwnTrunk) else ()

    def locate_cells(self) -> Grid:
        """Padding moves where a cell looks: a ResNet's look at their corners, not their centres.

        So the centre of the middle cell's view is measured, from the gradient on noise.
        """
        if self.settings.own and self.map_shape == (1, 1):
            return Grid.even(self.map_shape)
        if self.settings.patch_size:
            return Grid(self.side / self.size / 2, self.side / self.size)
        shape = (2, self.channels, self.size, self.size)
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        cell = self.map_shape[0] // 2
        with torch.enable_grad():
            maps = self._join(self.pyramid(noise.requires_grad_()))
            gradient = torch.zeros_like(noise)
            # The user's module may let no gradient through, and then its cells count as centred.
            with suppress(RuntimeError) if self.settings.own else nullcontext():
                (gradient,) = torch.autograd.grad(maps[:, :, cell, cell].square().sum(), noise)
        heat = gradient.square().sum(dim=(0, 1)).cpu()
        profile = heat.sum(dim=0) + heat.sum(dim=1)
        centre = (profile * (torch.arange(self.size) + 0.5)).sum() / profile.sum()
        within = (centre / self.stride - cell).nan_to_num(0.5).clamp(0, 1)
        step = self.stride / self.size
        return Grid(round(float(within), 2) * step, step)

    def _encode(self, images: Tensor) -> Tensor:
        images = upload(images, self.device)
        stages = self.pyramid(images / 255)
        coarse = self._join(stages)
        if not self.settings.fine_map:
            return coarse
        return torch.cat([coarse, _fine_map(images / 255, stages[-2:][0], coarse)], dim=1)

    def _join(self, stages: list[Tensor]) -> Tensor:
        *earlier, last = stages[-self.settings.stages :]
        pooled = [average_to(stage, last.shape[2:]) for stage in earlier]
        return torch.cat([*pooled, last], dim=1) if pooled else last


class IdentityEncoder(Encoder):
    """It stands where the trunk would, in a model that takes embeddings of this shape."""

    def __init__(self, settings: Trunk, shape: tuple[int, int, int]) -> None:
        nn.Module.__init__(self)
        self.settings, self.map_shape, self.features = settings, shape[:2], shape[2]
        self.trunk, self.blueprint = nn.Identity(), None

    def encode_scan(self, images: Tensor, runtime: Runtime) -> Tensor:
        return images

    def locate_cells(self) -> Grid:
        return Grid.even(self.map_shape)


def _tailor(trunk: nn.Module, name: str, example: Tensor) -> None:
    _adapt_stem(trunk, example.shape[1])
    try:
        fuse_batch_norm(trunk, example)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{name} cannot take images of {example.shape[-1]} pixels ({error}). "
            "Change preprocessing.size or trunk.patch_size."
        ) from None
    use_cpu_kernels(trunk)
    trunk.to(memory_format=torch.channels_last)


def _fine_map(images: Tensor, stage: Tensor, coarse: Tensor) -> Tensor:
    """Returns a map twice as fine as `coarse`, with each 2×2 cells stacked as features."""
    count, _, rows, columns = coarse.shape
    cells = (2 * rows, 2 * columns)
    if stage.shape[2:] != cells:
        stage = average_to(stage, cells)
    with torch.autocast(images.device.type, enabled=False):
        density = density_histograms(images[:, :1], cells).to(stage.dtype)
    fine = torch.cat([density, stage], dim=1).permute(0, 2, 3, 1)
    # A signed square root, which evens out sparse features. The constant bounds its gradient.
    fine = fine * (fine.abs() + 1e-4).rsqrt()
    stacked = fine.reshape(count, rows, 2, columns, -1).transpose(2, 3).flatten(3)
    return stacked.permute(0, 3, 1, 2).to(coarse.dtype)


def cut_patches(images: Tensor, side: int) -> Tensor:
    """Cuts [slice, channel, size, size] into [patch, channel, side, side], row by row."""
    tiles = images.unfold(2, side, side).unfold(3, side, side)
    return tiles.permute(0, 2, 3, 1, 4, 5).reshape(-1, images.shape[1], side, side)


def _distinct(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each different patch once, and every patch's place among those."""
    rows = patches.cpu().contiguous().flatten(1).numpy()
    keys = rows.view(np.dtype((np.void, rows[0].nbytes)))[:, 0]
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    first = np.pad(first, (0, -len(first) % _PATCH_MULTIPLE))
    return patches[torch.from_numpy(first)], torch.from_numpy(index)


def _adapt_stem(trunk: nn.Module, channels: int) -> None:
    """For one channel the filters are summed, which equals copying grey to red, green and blue."""
    readers = [m for m in trunk.modules() if isinstance(m, nn.Conv2d) and m.in_channels == 3]
    # Some stems, such as RepVGG's, read the image in several strided branches.
    for module in [*readers[:1], *(m for m in readers[1:] if m.stride != (1, 1))] * (channels != 3):
        module.weight = nn.Parameter(adapt_input_conv(channels, module.weight.detach()))
        module.in_channels = channels
