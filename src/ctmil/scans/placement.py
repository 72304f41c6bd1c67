"""A placement remembers where a scan lies in the patient, once its pixels are gone."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from ctmil.scans.geometry import Geometry
from ctmil.scans.scan import Scan
from ctmil.scans.tissue import body_mask

type Vector = tuple[float, float, float]

_SAMPLE_HEIGHTS = (0.3, 0.5, 0.7)
_SAMPLE_SIDE = 128


class Placement(BaseModel):
    """The first three fields mean what they do in `Geometry`."""

    model_config = ConfigDict(frozen=True)

    origins_mm: tuple[Vector, ...]
    row_step_mm: Vector
    column_step_mm: Vector
    midline_x_mm: float
    """It is the centre of the body's outline, or of the image if that shows no body."""

    @property
    def geometry(self) -> Geometry:
        steps = np.array(self.row_step_mm), np.array(self.column_step_mm)
        return Geometry(np.array(self.origins_mm), *steps)


def place(scan: Scan) -> Placement | None:
    if (geometry := scan.geometry) is None:
        return None
    step = max(min(scan.pixels.shape[1:]) // _SAMPLE_SIDE, 1)
    chosen = np.multiply(_SAMPLE_HEIGHTS, len(scan.pixels)).astype(int)
    body = np.stack(
        [body_mask(one, scan.hounsfield) for one in scan.pixels[chosen, ::step, ::step]]
    )
    slices, rows, columns = np.nonzero(body if body.any() else ~body)
    return Placement(
        origins_mm=geometry.origins_mm.tolist(),
        row_step_mm=geometry.row_step_mm.tolist(),
        column_step_mm=geometry.column_step_mm.tolist(),
        midline_x_mm=geometry.to_lps(chosen[slices], rows * step, columns * step)[:, 0].mean(),
    )
