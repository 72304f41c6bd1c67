"""From the inventory of an export to one scan."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import units
from ctmil.scans.dicom import details, signs
from ctmil.scans.dicom.header import Frame
from ctmil.scans.dicom.inventory import Inventory
from ctmil.scans.dicom.pixels import PixelReader, to_hounsfield
from ctmil.scans.dicom.series import Volume, choose, volumes_in
from ctmil.scans.dicom.stacking import check_one_grid, in_order, place
from ctmil.scans.geometry import Layout
from ctmil.scans.limits import EXPORT_AGAIN, check_size, reserve_memory
from ctmil.scans.scan import Notes, Scan
from ctmil.scans.threads import map_indices
from ctmil.wording import listing


def read_dicom(name: str, path: Path, found: Inventory, reading: Reading, notes: Notes) -> Scan:
    volume = _choose_volume(path, found, reading.series, notes)
    first = volume.frames[0].header
    notes.identifiers |= {first.patient, *first.patient_names}
    check_one_grid(volume.frames)
    check_size(path, len(volume.frames), *first.shape)
    reserve_memory(len(volume.frames) * math.prod(first.shape))
    reader = PixelReader(volume.frames)
    frames = in_order(volume.frames, reader, notes)
    geometry = place(path, frames, notes)
    pixels = _decode(path, frames, reader, geometry.layout, reading.offset, notes)
    if first.regrouped:
        notes.warn("Each file has UIDs of its own. They were read as one series, by position.")
    if first.elements.text("LossyImageCompression") == "01":
        notes.tell("The pixels have been through lossy compression.")
    # A resliced slice cuts through all the files, so it has no number or UID.
    axial = geometry.layout.axes[0] == 0
    uids = tuple(frame.elements.text("SOPInstanceUID") for frame in frames)
    middle = frames[len(frames) // 2]
    level, width = middle.elements.hint("WindowCenter"), middle.elements.hint("WindowWidth")
    return Scan(
        pixels,
        hounsfield=True,
        name=name,
        geometry=geometry,
        sop_instance_uids=uids if axial else None,
        header_window=(level, width) if level is not None and width and width > 0 else None,
        acquisition=details.acquisition(frames),
        patient_key=details.key_of(middle.header.patient),
        study_key=details.study_key(middle.header.study),
        age_years=details.age_years(middle.elements),
        sex=details.sex(middle.elements),
        instance_numbers=details.instance_numbers(frames) if axial else None,
        file_numbers=details.file_numbers(frames) if axial else None,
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
    path: Path,
    frames: Sequence[Frame],
    reader: PixelReader,
    layout: Layout,
    offset: float | None,
    notes: Notes,
) -> NDArray[Any]:
    """Returns the volume in Hounsfield units and in canonical order."""
    # With an offset, the user has said that the values are unsigned and where air lies.
    signed = set() if offset else signs.mislabelled(frames, reader)
    if signed:
        notes.warn(
            "The header calls the pixels unsigned, but air lies where signed values would put it. "
            "They were read as signed."
        )
    sampled = set(units.sampled_slices(len(frames)))
    samples: dict[int, units.Sample] = {}

    def hounsfield(index: int) -> NDArray[Any]:
        frame = frames[index]
        stored = signs.read_as_signed(frame, reader) if frame in signed else reader.stored(frame)
        if index in sampled:
            slope, intercept = frame.rescale or (1.0, 0.0)
            samples[index] = units.sample_of(stored) * slope + intercept
        return to_hounsfield(frame, stored, reader.encodings[frame.header].bits, offset or 0)

    def fill(pixels: NDArray[Any], index: int) -> bool:
        values = hounsfield(index)
        if fits := bool(np.can_cast(values.dtype, pixels.dtype)):
            layout.to_stored(pixels)[index] = values
        return fits

    # The first slice is decoded before the volume is allocated, in case its size is false.
    shape, dtype = (len(frames), *frames[0].header.shape), hounsfield(0).dtype
    pixels = np.empty([shape[axis] for axis in layout.axes], dtype)
    filled = map_indices(partial(fill, pixels), len(frames))
    stated = _states_hounsfield(frames[0])
    units.check_units(path, list(samples.values()), offset, notes, presumed=stated)
    if not stated and offset is None:
        notes.warn("The header does not state Hounsfield units; the values look like them.")
    if fractional := [index for index, fits in enumerate(filled) if not fits]:
        pixels = pixels.astype(np.float32)
        map_indices(lambda index: fill(pixels, fractional[index]), len(fractional))
    return pixels


def _states_hounsfield(frame: Frame) -> bool:
    displayed = frame.rescale == (1, 0) and frame.elements.unsigned("BitsStored") == 8
    return not (frame.rescale is None or displayed or frame.elements.text("RescaleType") == "US")
