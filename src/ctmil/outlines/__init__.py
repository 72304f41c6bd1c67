"""Masks and boxes that say where a lesion or an organ lies."""

from ctmil.outlines.outline import Outlines
from ctmil.outlines.reading import OutlineReader

__all__ = ["OutlineReader", "Outlines"]
