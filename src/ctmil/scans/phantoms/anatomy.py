"""Heads and chests without lesions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctmil.errors import InputError, nearest
from ctmil.scans.geometry import Geometry
from ctmil.scans.scan import Acquisition, Scan, as_hounsfield

Region = Literal["head", "chest"]
type Field = NDArray[np.float32]
type Mask = NDArray[np.bool_]

MIN_SIZE = 16


@dataclass(frozen=True)
class _Protocol:
    field_of_view_mm: float
    length_mm: float
    noise_hu: float
    window: tuple[float, float]


_PROTOCOLS = {
    "head": _Protocol(220, 100, 2.5, (40, 80)),
    "chest": _Protocol(380, 200, 12, (-600, 1500)),
}


@dataclass(frozen=True, eq=False)
class Phantom:
    """A scan and its ground truth. The masks are [slice, row, column]."""

    scan: Scan
    anatomy: Region
    organ: Mask
    """Brain or lung: where a lesion may lie."""
    lesion: Mask
    noise_hu: float


@dataclass(frozen=True)
class _Grid:
    """Coordinates in the body's own frame, about -1 to 1, that broadcast to the volume."""

    z: Field
    y: Field
    x: Field

    def radius(
        self, x: float, y: float, half_width: Field | float, half_height: Field | float
    ) -> Field:
        """Less than 1 inside the ellipse."""
        return np.asarray(np.hypot((self.x - x) / half_width, (self.y - y) / half_height))


def make_phantom(
    anatomy: Region = "head",
    *,
    slices: int = 12,
    size: int = 128,
    seed: int | np.random.Generator = 0,
) -> Phantom:
    """A volume without lesions. Its pose, proportions, noise and protocol vary with the seed."""
    if anatomy not in _PROTOCOLS:
        raise InputError(f"There is no {anatomy!r} phantom. {nearest(anatomy, _PROTOCOLS)}")
    if slices < 1 or size < MIN_SIZE:
        raise InputError(f"A phantom needs at least one slice of {MIN_SIZE}×{MIN_SIZE} pixels.")
    rng, protocol = np.random.default_rng(seed), _PROTOCOLS[anatomy]
    grid = _posed_grid(slices, size, rng)
    texture = ndimage.gaussian_filter(
        rng.standard_normal((slices, size, size), np.float32), (0.6, size / 64, size / 64)
    )
    values, organ = (_head if anatomy == "head" else _chest)(grid, texture / texture.std(), rng)
    current_ma = float(rng.integers(15, 31) * 10)
    noise_hu = protocol.noise_hu * (200 / current_ma) ** 0.5
    values += noise_hu * rng.standard_normal(values.shape, np.float32)
    spacing_mm = round(protocol.field_of_view_mm * rng.uniform(0.95, 1.05) / size, 4)
    gap_mm = round(min(protocol.length_mm / slices, 10.0), 2)
    corner_mm = -spacing_mm * (size - 1) / 2
    scan = Scan(
        as_hounsfield(np.rint(values)),
        hounsfield=True,
        name=anatomy,
        geometry=Geometry(
            np.array([[corner_mm, corner_mm, index * gap_mm] for index in range(slices)]),
            row_step_mm=np.array([0, spacing_mm, 0]),
            column_step_mm=np.array([spacing_mm, 0, 0]),
        ),
        header_window=protocol.window,
        acquisition=Acquisition(
            maker=str(rng.choice(["Phantom A", "Phantom B"])),
            kernel=str(rng.choice(["SOFT", "STANDARD"])),
            thickness_mm=gap_mm,
            tube_current_ma=current_ma,
            kvp=120,
        ),
    )
    return Phantom(scan, anatomy, organ, np.zeros_like(organ), noise_hu)


def _posed_grid(slices: int, size: int, rng: np.random.Generator) -> _Grid:
    axis = np.linspace(-1, 1, size, dtype=np.float32)
    shift_y, shift_x = rng.uniform(-0.04, 0.04, 2).tolist()
    scale_y, scale_x = rng.uniform(0.92, 1.04, 2).tolist()
    angle = rng.uniform(-0.12, 0.12)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    y, x = axis[None, :, None] - shift_y, axis[None, None, :] - shift_x
    z = ((np.arange(slices) + 0.5) * 2 / slices - 1).astype(np.float32)[:, None, None]
    return _Grid(z, (cos * y + sin * x) / scale_y, (cos * x - sin * y) / scale_x)


def _paint(values: Field, radius: Field, hu: Field | float, sharpness: float) -> None:
    """Fills where `radius` is below 1, with a partial-volume edge."""
    cover = np.clip((1 - radius) * sharpness + 0.5, 0, 1)
    values += cover * (hu - values)


def _head(grid: _Grid, texture: Field, rng: np.random.Generator) -> tuple[Field, Mask]:
    values = np.full(texture.shape, -1000, np.float32)
    edge = texture.shape[1] * 0.35
    taper = np.sqrt(1 - (0.55 * (grid.z + 0.2)) ** 2)
    head = grid.radius(0, 0, 0.74 * taper, 0.88 * taper)
    inner = rng.uniform(0.84, 0.88)
    _paint(values, head, 25, edge)
    _paint(values, head / 0.955, rng.uniform(800, 1200) + 60 * texture, edge)
    cortex = np.clip((head / inner - 0.72 + 0.06 * texture) * 8, 0, 1)
    _paint(values, head / inner, rng.uniform(29, 32) + 7 * cortex + 0.7 * texture, edge)
    falx = np.maximum(np.abs(grid.x) / 0.008, np.maximum(head / inner, 1.5 - head))
    _paint(values, falx, 44, 0.6)
    organ = head < inner - 1.5 / edge
    extent = rng.uniform(0.8, 1.2) * np.sqrt(np.clip(1 - (grid.z / 0.55) ** 2, 1e-6, 1))
    bowed = _Grid(grid.z, grid.y, np.abs(grid.x) - 0.9 * grid.y**2)
    ventricles = bowed.radius(0.07, 0, 0.045 * extent, 0.27 * extent)
    _paint(values, ventricles, 6, edge / 12)
    return values, organ & (ventricles > 1.4)


def _chest(grid: _Grid, texture: Field, rng: np.random.Generator) -> tuple[Field, Mask]:
    values = np.full(texture.shape, -1000, np.float32)
    edge = texture.shape[1] * 0.35
    body = grid.radius(0, 0, 0.9, 0.68)
    _paint(values, body, -100, edge)
    _paint(values, body / rng.uniform(0.9, 0.94), 45 + 4 * texture, edge)
    along = np.cos(9 * np.arctan2(grid.y, np.abs(grid.x)) + 7 * grid.z + rng.uniform(0, 6))
    _paint(values, np.hypot((body - 0.86) / 0.028, 1.3 * (1 - along)), 550, edge / 20)
    taper = np.sqrt(1 - (0.5 * (grid.z + 0.3)) ** 2)
    halves = _Grid(grid.z, grid.y, np.abs(grid.x))
    lungs = np.maximum(halves.radius(0.41, 0, 0.31 * taper, 0.5 * taper), body / 0.81)
    _paint(values, lungs, rng.uniform(-760, -700) + 12 * texture, edge / 2)
    for _ in range(28):
        x, y, lean_x, lean_y = rng.uniform([0.18, -0.4, -0.1, -0.1], [0.62, 0.4, 0.1, 0.1]).tolist()
        calibre, side = rng.uniform(0.006, 0.014), float(rng.choice([-1, 1]))
        leaning = _Grid(grid.z, grid.y - lean_y * grid.z, grid.x * side - lean_x * grid.z)
        vessel = np.maximum(leaning.radius(x, y, calibre, calibre), lungs)
        _paint(values, vessel, -100, edge / 60)
    fullness = rng.uniform(0.9, 1.1) * np.sqrt(np.clip(1 - ((grid.z + 0.5) / 1.1) ** 2, 0.05, 1))
    heart = grid.radius(0.08, -0.16, 0.27 * fullness, 0.25 * fullness)
    _paint(values, heart, 40, edge / 4)
    _paint(values, grid.radius(0, 0.38, 0.09, 0.08), 350 + 40 * texture, edge / 8)
    _paint(values, grid.radius(0, 0.53, 0.025, 0.06), 500, edge / 16)
    _paint(values, grid.radius(0, -0.56, 0.07, 0.025), 400, edge / 16)
    return values, (lungs < 0.95) & (heart > 1.1)
