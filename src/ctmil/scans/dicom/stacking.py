"""Puts the slices of one volume in order and checks that they form one."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ctmil.errors import InputError
from ctmil.scans.dicom.header import Frame
from ctmil.scans.dicom.pixels import PixelReader
from ctmil.scans.dicom.series import SAME_POSITION_MM
from ctmil.scans.geometry import Floats, Geometry, Layout
from ctmil.scans.limits import EXPORT_AGAIN
from ctmil.scans.reslicing import check_axial_pixels
from ctmil.scans.scan import Notes

_BIG_GAP_RATIO = 4.5
_BIG_GAP_MM = 10.0
_EVEN_MM = 0.11
_FEWEST_TO_RESLICE = 16


def check_one_grid(frames: Sequence[Frame]) -> None:
    grids = np.array([(*f.header.shape, *f.spacing_mm, *f.orientation) for f in frames])
    differs = ~np.isclose(grids, np.median(grids, axis=0), rtol=0, atol=2e-3).all(axis=1)
    if differs.any():
        raise InputError(
            f"{frames[differs.argmax()].path}: its size, pixel spacing or orientation differs "
            "from other slices of its series. Keep one block of slices in the folder, or export "
            "the scan again."
        )
    missing = [frame for frame in frames if frame.rescale is None]
    if 0 < len(missing) < len(frames):
        raise InputError(f"{missing[0].path}: the rescale to HU is lost. {EXPORT_AGAIN}")


def in_order(frames: Sequence[Frame], reader: PixelReader, notes: Notes) -> list[Frame]:
    """Sorts along the normal, which is feet to head for axial slices, with each position once."""
    normal = _normal(frames)
    positions = (np.array([frame.origin_mm for frame in frames]) @ normal).tolist()
    one_position = max(positions) - min(positions) < SAME_POSITION_MM
    kept: list[Frame] = []
    last_mm = -np.inf
    for index in sorted(range(len(frames)), key=positions.__getitem__):
        frame = frames[index]
        if positions[index] - last_mm >= SAME_POSITION_MM:
            kept.append(frame)
            last_mm = positions[index]
        elif _is_repeat(frame, kept[-1], reader, one_position=one_position):
            notes.tell(f"Left out {frame.path.name}: a repeat of {kept[-1].path.name}.")
        else:
            raise InputError(
                f"{frame.path}: lies at the same position as a different image in "
                f"{kept[-1].path.name}: a time series or a repeated pass, not one volume. "
                "Keep one image for each position."
            )
    return kept


def _is_repeat(a: Frame, b: Frame, reader: PixelReader, *, one_position: bool) -> bool:
    """Where every image has one position, equal pixels under a new UID are still a time series."""
    if one_position and a.elements.raw("SOPInstanceUID") != b.elements.raw("SOPInstanceUID"):
        return False
    return a.rescale == b.rescale and np.array_equal(reader.stored(a), reader.stored(b))


def _normal(frames: Sequence[Frame]) -> Floats:
    normal = np.array(Counter(frame.normal for frame in frames).most_common(1)[0][0])
    return np.asarray(normal / np.copysign(np.linalg.norm(normal), max(normal, key=abs)))


def place(path: Path, frames: Sequence[Frame], notes: Notes) -> Geometry:
    """The geometry of ordered slices, once their pixels are in canonical order."""
    typical = frames[len(frames) // 2]
    across, down = np.reshape(typical.orientation, (2, 3))
    steps = np.array(
        [
            _normal(frames),
            down / np.linalg.norm(down) * typical.spacing_mm[0],
            across / np.linalg.norm(across) * typical.spacing_mm[1],
        ]
    )
    layout = Layout.of(steps)
    origins = np.array([frame.origin_mm for frame in frames])
    if len(frames) > 1:
        positions = origins @ steps[0]
        _check_gaps(frames, np.diff(positions), notes)
        _check_straight(frames, origins, positions, steps[0], notes)
    if layout.axes[0] != 0:
        return _resliced(path, frames, origins, steps, notes)
    canonical = []
    for axis, flipped in zip(layout.axes[1:], layout.flips[1:], strict=True):
        if flipped:
            origins = origins + steps[axis] * (typical.header.shape[axis - 1] - 1)
        canonical.append(-steps[axis] if flipped else steps[axis])
    return Geometry(origins, canonical[0], canonical[1], layout)


def _resliced(
    path: Path, frames: Sequence[Frame], origins: Floats, steps: Floats, notes: Notes
) -> Geometry:
    """Coronal and sagittal slices become the rows or columns of axial ones, so must be even."""
    plane, even = frames[0].plane, np.linspace(origins[0], origins[-1], len(frames))
    if len(frames) < _FEWEST_TO_RESLICE or np.abs(origins - even).max() > _EVEN_MM:
        raise InputError(
            f"{path}: is {plane}, and its {len(frames)} slices are too few or too unevenly spaced "
            "to be resliced. Export the axial series."
        )
    affine = np.column_stack([even[1] - even[0], steps[1], steps[2], origins[0]])
    geometry = Geometry.of_affine(affine, (len(frames), *frames[0].header.shape))
    check_axial_pixels(path, geometry, notes)
    notes.tell(f"The {plane} slices were resliced to axial ones, which are numbered from 0.")
    return geometry


def _check_gaps(frames: Sequence[Frame], gaps_mm: Floats, notes: Notes) -> None:
    usual_mm, widest = np.sort(gaps_mm)[(len(gaps_mm) - 1) // 2], int(gaps_mm.argmax())
    before, after, widest_mm = frames[widest], frames[widest + 1], gaps_mm[widest]
    if len(gaps_mm) == 1:
        usual_mm = max(before.elements.hint("SliceThickness") or widest_mm, _BIG_GAP_MM)
    if widest_mm > max(_BIG_GAP_RATIO * usual_mm, _BIG_GAP_MM):
        raise InputError(
            f"{after.path}: a gap of {widest_mm:.4g} mm after {before.path.name}, where slices are "
            f"{usual_mm:.3g} mm apart: slices are missing, so this is not one contiguous volume. "
            "Export the whole series."
        )
    if np.ptp(gaps_mm) <= max(0.05 * usual_mm, 0.11):
        return
    if (misplaced := _misplaced(frames)) is not None:
        raise InputError(
            f"{misplaced.path}: its position breaks both the spacing and the numbering of the "
            f"series. {EXPORT_AGAIN}"
        )
    notes.warn(
        f"Uneven slice spacing: gaps run from {gaps_mm.min():.3g} to {widest_mm:.3g} mm, the "
        f"widest after slice {widest}. Slices may be missing. The true positions are kept."
    )


def _misplaced(frames: Sequence[Frame]) -> Frame | None:
    """The one slice without which the instance numbers would be in order."""
    numbers = np.array([frame.elements.hint("InstanceNumber") or 0 for frame in frames])
    if len(numbers) < 6 or not np.array_equal(np.diff(np.sort(numbers)), np.ones(len(frames) - 1)):
        return None
    numbers *= np.sign(np.median(np.diff(numbers)))
    breaks = np.flatnonzero(np.diff(numbers) < 0)
    for index in (breaks[0], breaks[0] + 1) if len(breaks) == 1 else ():
        if (np.diff(np.delete(numbers, index)) > 0).all():
            return frames[int(index)]
    return None


def _check_straight(
    frames: Sequence[Frame], origins: Floats, positions: Floats, normal: Floats, notes: Notes
) -> None:
    direction = np.median(np.diff(origins, axis=0) / np.diff(positions)[:, None], axis=0)
    whole = (origins[-1] - origins[0]) / (positions[-1] - positions[0])
    # Rounded positions bias the median step; a wrong end slice biases the other estimate.
    offsets = [origins - np.outer(positions, step) for step in (direction, whole)]
    errors = [np.linalg.norm(each - np.median(each, axis=0), axis=1) for each in offsets]
    if min(error.max() for error in errors) > max(*frames[0].spacing_mm, 1.0):
        raise InputError(
            f"{frames[errors[0].argmax()].path}: is shifted sideways from the other slices of its "
            "series. Keep one block of slices in the folder, or export the scan again."
        )
    tilt_deg = np.degrees(np.arccos(min(whole @ normal / np.linalg.norm(whole), 1.0)))
    if tilt_deg > 1:
        notes.tell(f"Gantry tilt of {tilt_deg:.1f}°: the slices are kept as acquired.")
