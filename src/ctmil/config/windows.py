"""CT windows."""

import re
from typing import Any

from pydantic import Field, model_validator

from ctmil.config.inputs import Section
from ctmil.errors import nearest

NAMED_WINDOWS = {
    "brain": (40, 80),
    "subdural": (80, 200),
    "bone": (600, 2800),
    "lung": (-600, 1500),
    "abdomen": (40, 400),
}


class Window(Section):
    """Written as a name, as LEVEL/WIDTH in Hounsfield units, or as `header`."""

    level: float
    width: float = Field(gt=0)
    from_header: bool = False
    """Each scan's own DICOM window comes first, and the level and width serve scans without."""

    @model_validator(mode="before")
    @classmethod
    def _parse(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return {"level": value[0], "width": value[1]}
        if not isinstance(value, str):
            return value
        text = value.strip().casefold()
        if text == "header":
            level, width = NAMED_WINDOWS["brain"]
            return {"level": level, "width": width, "from_header": True}
        if text in NAMED_WINDOWS:
            return dict(zip(("level", "width"), NAMED_WINDOWS[text], strict=True))
        if numbers := re.fullmatch(r"(-?[\d.]+) *[/,:] *(-?[\d.]+)", text):
            return {"level": numbers[1], "width": numbers[2]}
        raise ValueError(
            f"{value!r} is neither a window's name nor LEVEL/WIDTH. "
            + nearest(text, [*NAMED_WINDOWS, "header"])
        )

    def for_scan(self, header_window: tuple[float, float] | None) -> tuple[float, float]:
        """The level and width to apply."""
        return header_window if self.from_header and header_window else (self.level, self.width)

    def __str__(self) -> str:
        text = f"level {self.level:g}, width {self.width:g}"
        for name, numbers in NAMED_WINDOWS.items():
            if numbers == (self.level, self.width):
                text = f"{name} ({text})"
        return f"the header's own, or else {text}" if self.from_header else text
