"""The store keeps prepared images and frozen features in the cache, by content and settings.

Training reads them from disk as it needs them, so memory does not grow with the cohort.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.networks import Encoder
from ctmil.networks.chunks import FEATURE_CHUNK_SLICES
from ctmil.preprocessing.crop import CropTransform, Span
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.cache import cache_path
from ctmil.runtime.device import Runtime
from ctmil.runtime.executor import map_scans, stop_if_abandoned
from ctmil.runtime.memory import release_stranded_memory
from ctmil.runtime.tensors import digest, read_if_whole, write_tensors
from ctmil.scans import Scan, ScanSummary
from ctmil.scans.embeddings import read_embeddings, summarise_embeddings
from ctmil.scans.outline import ScanOutlines, outlines_hash
from ctmil.training.views import View


@dataclass(frozen=True, eq=False)
class Stored:
    """One scan's images or features are a file whose last bytes are a tensor, slices first."""

    path: Path
    shape: tuple[int, ...]
    dtype: torch.dtype
    transform: CropTransform

    @classmethod
    def open(cls, path: Path) -> Stored | None:
        """Returns None if the entry is missing or damaged."""
        if (saved := read_if_whole(path)) is None:
            return None
        values = saved.tensors["values"]
        transform = CropTransform(*(Span(*span) for span in saved.details))
        return cls(path, tuple(values.shape), values.dtype, transform)

    @classmethod
    def write(cls, path: Path, values: Tensor, transform: CropTransform) -> Stored:
        write_tensors(path, {"values": values}, astuple(transform))
        return cls(path, tuple(values.shape), values.dtype, transform)

    def read(self, start: int = 0, count: int | None = None) -> Tensor:
        count = self.shape[0] - start if count is None else min(count, self.shape[0] - start)
        return read_parts([(self, start, count)])

    @cached_property
    def moments(self) -> Tensor:
        """[3, feature] holds the count, the sum and the sum of squares over all positions."""
        total = torch.zeros(3, self.shape[-1], dtype=torch.float64)
        for start in range(0, self.shape[0], FEATURE_CHUNK_SLICES):
            rows = self.read(start, FEATURE_CHUNK_SLICES).flatten(0, -2).float()
            # In float32, the squares of a feature far from zero would drown its spread.
            mean = rows.mean(dim=0)
            total[0] += len(rows)
            total[1] += len(rows) * mean.double()
            total[2] += len(rows) * mean.double().square() + rows.sub_(mean).square_().sum(dim=0)
        return total


type Part = tuple[Stored, int, int]
"""A part is a scan, the first of some slices in it, and their number."""


def read_parts(parts: Sequence[Part]) -> Tensor:
    """Reads the parts end to end, straight into one tensor."""
    # Whatever a worker does for long, it reads as it goes.
    stop_if_abandoned()
    release_stranded_memory()
    (_, *shape), dtype = parts[0][0].shape, parts[0][0].dtype
    slice_bytes, rows = math.prod(shape) * dtype.itemsize, sum(count for _, _, count in parts)
    values = torch.empty(rows * slice_bytes, dtype=torch.uint8)
    free = values.numpy()
    for stored, start, count in parts:
        with stored.path.open("rb") as file:
            file.seek((start - stored.shape[0]) * slice_bytes, 2)
            file.readinto(free[: count * slice_bytes].data)
        free = free[count * slice_bytes :]
    return values.view(dtype).view(rows, *shape)


@dataclass(frozen=True)
class Store:
    recipe: Recipe
    reading: Reading
    runtime: Runtime

    def images(self, cases: Sequence[Case], view: View | None = None) -> dict[Case, Stored]:
        title = f"Preparing {view.title if view else 'scans'}"
        stored = map_scans(title, cases, lambda case: self.image(case, view), lambda one: one)
        return dict(zip(cases, stored, strict=True))

    def features(
        self, cases: Sequence[Case], encoder: Encoder, view: View | None = None
    ) -> dict[Case, Stored]:
        layout = encoder.settings.model_dump(exclude={"weights", "frozen", "allow_seen_scans"})
        network = (layout, digest(encoder.state_dict()), str(self.runtime))

        def look_up(case: Case) -> tuple[Path, Stored]:
            """Finds the features, or else the images to make them from."""
            path = cache_path(
                "features", _key(self.recipe, case.summary, view, case.organ), network
            )
            return path, Stored.open(path) or self.image(case, view)

        def encode(looked_up: tuple[Path, Stored]) -> Stored:
            path, found = looked_up
            if found.path == path:
                return found
            maps = encoder.encode_scan(found.read()[:, : encoder.channels], self.runtime)
            return Stored.write(path, maps, found.transform)

        title = f"Encoding {view.title if view else 'scans'}"
        return dict(zip(cases, map_scans(title, cases, look_up, encode), strict=True))

    def image(self, case: Case, view: View | None = None) -> Stored:
        """For a case that has embeddings, it returns those."""
        if case.summary.embedded:
            return _embeddings(case)
        path = cache_path("images", _key(self.recipe, case.summary, view, case.organ))
        if entry := Stored.open(path):
            return entry
        if view is not None:
            plain = self.image(case, view.source)
            return Stored.write(path, view.make(plain.read(), case, self.recipe), plain.transform)
        return keep_images(self.recipe, case.read(self.reading), case.summary, case.organ)


def keep_images(
    recipe: Recipe, scan: Scan, summary: ScanSummary, organ: ScanOutlines | None = None
) -> Stored:
    """Prepares a scan that is at hand, so that `Store.image` need not read it."""
    path, prepared = cache_path("images", _key(recipe, summary, None, organ)), recipe.prepare(scan)
    return Stored.write(path, torch.from_numpy(prepared.images), prepared.transform)


def _key(
    recipe: Recipe, scan: ScanSummary, view: View | None, organ: ScanOutlines | None
) -> object:
    within = outlines_hash(organ) if organ else None
    return recipe, scan.content_hash, scan.pixel_spacing_mm, scan.header_window, repr(view), within


def _embeddings(case: Case) -> Stored:
    source, summary = case.source, case.summary
    path = cache_path("features", summary.embedded, summary.shape)
    if entry := Stored.open(path):
        return entry
    values = read_embeddings(source.embeddings, source.name)
    if summarise_embeddings(source, values, None).embedded != summary.embedded:
        raise case.changed()
    transform = CropTransform.even(values.shape[1:3], summary.shape[1:])
    return Stored.write(path, torch.from_numpy(values), transform)
