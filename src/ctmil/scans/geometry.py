"""Where pixels lie in the patient, and the flips and transposes that give the canonical order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""And back: it is its own inverse."""

_CANONICAL_LPS = np.array([[0.0, 0, 1], [0, 1, 0], [1, 0, 0]])
_PERMUTATIONS = ((0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0))


@dataclass(frozen=True)
class Layout:
    """Canonical axis `i` is stored axis `axes[i]`, reversed where `flips[i]`."""

    axes: tuple[int, int, int] = (0, 1, 2)
    flips: tuple[bool, bool, bool] = (False, False, False)

    @classmethod
    def of(cls, steps_lps: Floats) -> Layout:
        """The layout of an array whose axis `i` advances along row `i` of `steps_lps`."""
        cosines = _CANONICAL_LPS @ (steps_lps / np.linalg.norm(steps_lps, axis=1)[:, None]).T
        axes = max(_PERMUTATIONS, key=lambda order: np.abs(cosines[range(3), order]).sum())
        slices, rows, columns = (cosines[range(3), axes] < 0).tolist()
        return cls(axes, (slices, rows, columns))

    def to_canonical(self, stored: NDArray[Any]) -> NDArray[Any]:
        return np.flip(stored.transpose(self.axes), self._flipped)

    def to_stored(self, canonical: NDArray[Any]) -> NDArray[Any]:
        return np.flip(canonical, self._flipped).transpose(np.argsort(self.axes).tolist())

    @property
    def _flipped(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(3) if self.flips[axis])


@dataclass(frozen=True, eq=False)
class Geometry:
    """The place of every pixel of `Scan.pixels`, in DICOM patient coordinates (LPS)."""

    origins_mm: Floats
    """[slice, 3]: the centre of pixel [0, 0] of each slice."""
    row_step_mm: Floats
    """From one row to the next."""
    column_step_mm: Floats
    """From one column to the next."""
    layout: Layout = Layout()
    """How the files hold the array: (i, j, k) for a volume file, (slice, row, column) for DICOM."""
    stored_affine: Floats | None = None
    """[3, 4]: from the stored indices to LPS, for a volume file or a resliced DICOM series."""

    @classmethod
    def of_affine(cls, affine: Floats, shape: tuple[int, ...]) -> Geometry:
        """Describes a stored array of this shape once it is in canonical order."""
        layout = Layout.of(affine[:, :3].T)
        origin, steps = affine[:, 3], []
        for axis, flipped in zip(layout.axes, layout.flips, strict=True):
            if flipped:
                origin = origin + affine[:, axis] * (shape[axis] - 1)
            steps.append(-affine[:, axis] if flipped else affine[:, axis])
        slices = np.arange(shape[layout.axes[0]])
        return cls(origin + np.outer(slices, steps[0]), steps[1], steps[2], layout, affine)

    @property
    def normal(self) -> Floats:
        """The unit vector across the slices that points to the head."""
        normal = np.cross(self.column_step_mm, self.row_step_mm)
        return np.asarray(normal / np.copysign(np.linalg.norm(normal), normal[2]))

    @property
    def positions_mm(self) -> Floats:
        return np.asarray(self.origins_mm @ self.normal)

    @property
    def pixel_spacing_mm(self) -> tuple[float, float]:
        return float(np.linalg.norm(self.row_step_mm)), float(np.linalg.norm(self.column_step_mm))

    def to_lps(self, slice_index: ArrayLike, row: ArrayLike, column: ArrayLike) -> Floats:
        """[..., 3] patient coordinates in mm. Rows and columns may be fractional."""
        return np.asarray(
            self.origins_mm[np.asarray(slice_index)]
            + np.asarray(row)[..., None] * self.row_step_mm
            + np.asarray(column)[..., None] * self.column_step_mm
        )
