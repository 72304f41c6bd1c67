"""From the inventory of an export to one scan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError
from ctmil.scans.dicom import details
from ctmil.scans.dicom.header import Frame
from ctmil.scans.dicom.inventory import Inventory
from ctmil.scans.dicom.pixels import PixelReader, to_hounsfield
from ctmil.scans.dicom.series import Volume, choose, volumes_in
from ctmil.scans.dicom.stacking import check_one_grid, in_order, place
from ctmil.scans.geometry import Layout
from ctmil.scans.limits import EXPORT_AGAIN, check_size, reserve_memory
from ctmil.scans.scan import NO_AIR_HU, Notes, Scan
from ctmil.scans.threads import map_indices
from ctmil.wording import listing


def read_dicom(name: str, path: Path, found: Inventory, series: str | None, notes: Notes) -> Scan:
    volume = _choose_volume(path, found, series, notes)
    check_one_grid(volume.frames)
    check_size(path, len(volume.frames), *volume.frames[0].header.shape)
    rows, columns = volume.frames[0].header.shape
    reserve_memory(len(volume.frames) * rows * columns)
    reader = PixelReader(volume.frames)
    frames = in_order(volume.frames, reader, notes)
    geometry = place(path, frames, notes)
    pixels = _decode(frames, reader, geometry.layout, notes)
    _check_units(path, frames, pixels, notes)
    middle = frames[len(frames) // 2]
    level, width = middle.elements.hint("WindowCenter"), middle.elements.hint("WindowWidth")
    return Scan(
        pixels,
        hounsfield=True,
        name=name,
        geometry=geometry,
        sop_instance_uids=tuple(frame.elements.text("SOPInstanceUID") for frame in frames),
        header_window=(level, width) if level is not None and width and width > 0 else None,
        acquisition=details.acquisition(frames),
        patient_key=details.key_of(middle.header.patient),
        study_key=details.study_key(middle.header.study),
        age_years=details.age_years(middle.elements),
        sex=details.sex(middle.elements),
        instance_numbers=details.instance_numbers(frames),
        file_numbers=details.file_numbers(frames),
        notes=notes.all,
        warnings=notes.warnings,
        dicom_frames=tuple((frame.path, frame.index) for frame in frames),
    )


def _choose_volume(path: Path, found: Inventory, series: str | None, notes: Notes) -> Volume:
    if not found.frames:
        if found.damaged:
            raise found.damaged[0].error
        raise InputError(
            f"{path}: holds no CT slices ({'; '.join(found.reasons())}). "
            "Export the axial CT series."
        )
    patients = {frame.header.patient: frame.path for frame in found.frames}
    if len(patients) > 1:
        raise InputError(
            f"{path}: holds files of {len(patients)} patients ({listing(patients.values(), 4)}), "
            "so it is not one scan. Give the folder of one patient's scan."
        )
    volumes = volumes_in(found.frames)
    chosen = choose(path, volumes, series)
    others = [volume for volume in volumes if volume is not chosen]
    _check_nothing_lost(chosen, others, found, notes)
    if others:
        text = f"Read {chosen}; left out {listing(map(str, others), 8)}."
        if series is None:
            notes.warn(f"{text} Choose another with --series.")
        else:
            notes.tell(text)
    for reason in found.reasons():
        notes.tell(f"Left out {reason}.")
    return chosen


def _check_nothing_lost(
    chosen: Volume, others: list[Volume], found: Inventory, notes: Notes
) -> None:
    """Damage can make a slice look like something else. The scan is not read without it."""
    first = chosen.frames[0].header
    if first.series in found.suspects:
        path, reason = found.suspects[first.series]
        raise InputError(
            f"{path}: belongs to {chosen} but is marked as {reason}. {EXPORT_AGAIN} Remove the "
            "file if it is no slice of the scan."
        )
    folders = {frame.path.parent for frame in chosen.frames} if found.damaged else set()
    for damaged in found.damaged:
        if damaged.series == first.series or (
            not damaged.series and damaged.path.parent in folders
        ):
            raise damaged.error
        notes.warn(f"Left out {damaged.path.name}: unreadable, and outside the series read.")
    for other in others:
        lone = other.frames[0]
        if (
            len(other.frames) == 1
            and lone.plane == "axial"
            and (lone.header.series_number, lone.header.shape) == (first.series_number, first.shape)
            and other.description == chosen.description
            and not np.isclose(chosen.positions_mm, lone.position_mm, rtol=0, atol=0.02).any()
        ):
            raise InputError(
                f"{lone.path}: looks like a slice of {chosen} but has another series or study "
                f"UID, and series are never merged. {EXPORT_AGAIN}"
            )


def _decode(
    frames: Sequence[Frame], reader: PixelReader, layout: Layout, notes: Notes
) -> NDArray[Any]:
    suspects = [frame for frame in frames if _cannot_hold_air(frame, reader)]
    sample = suspects[:: max(len(suspects) // 3, 1)]
    signed = set(suspects) if any(_air_wraps(frame, reader) for frame in sample) else set()
    if signed:
        notes.warn(
            "The header calls the pixels unsigned, but air lies where signed values would put it. "
            "They were read as signed."
        )
    shape = (len(frames), *frames[0].header.shape)
    canonical_shape = [shape[axis] for axis in layout.axes]

    def hounsfield(frame: Frame) -> NDArray[Any]:
        stored = reader.stored(frame, signed=frame in signed)
        return to_hounsfield(frame, stored, reader.encodings[frame.header].bits)

    def fill(pixels: NDArray[Any], index: int) -> bool:
        values = hounsfield(frames[index])
        if fits := bool(np.can_cast(values.dtype, pixels.dtype)):
            pixels[index] = layout.to_canonical(values[None])[0]
        return fits

    # The first slice is decoded before the volume is allocated, in case its size is false.
    dtype = hounsfield(frames[0]).dtype
    pixels = np.empty(canonical_shape, dtype)
    filled = map_indices(lambda index: fill(pixels, index), len(frames))
    if all(filled):
        return pixels
    fractional = [index for index, fits in enumerate(filled) if not fits]
    wide = pixels.astype(np.float32)
    map_indices(lambda index: fill(wide, fractional[index]), len(fractional))
    return wide


def _cannot_hold_air(frame: Frame, reader: PixelReader) -> bool:
    slope, intercept = frame.rescale or (1.0, 0.0)
    encoding = reader.encodings[frame.header]
    return not encoding.signed and encoding.bits >= 12 and slope == 1 and intercept > NO_AIR_HU


def _air_wraps(frame: Frame, reader: PixelReader) -> bool:
    values = reader.stored(frame, signed=True)
    return bool(np.mean((values > -1100) & (values < -900)) > 0.02)


def _check_units(path: Path, frames: Sequence[Frame], pixels: NDArray[Any], notes: Notes) -> None:
    elements = frames[0].elements
    has_air = any(image.min() < NO_AIR_HU for image in pixels)
    displayed = frames[0].rescale == (1, 0) and elements.unsigned("BitsStored") == 8
    if frames[0].rescale is None or displayed or elements.text("RescaleType") == "US":
        if not has_air:
            raise InputError(
                f"{path}: the header gives no rescale to Hounsfield units (HU), and the values "
                "hold no air. Export the original CT series."
            )
        notes.warn("The header does not state Hounsfield units; the values look like them.")
    elif not has_air:
        notes.warn(f"No value is below {NO_AIR_HU} HU, as air would be. Check the rescale.")
    if elements.text("LossyImageCompression") == "01":
        notes.tell("The pixels have been through lossy compression.")
