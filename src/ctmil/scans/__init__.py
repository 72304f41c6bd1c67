"""DICOM series, volume files and image stacks, read into one canonical `Scan`."""

from ctmil.scans.finding import Search, find_scans, search_scans
from ctmil.scans.formats import is_volume_file
from ctmil.scans.geometry import Geometry
from ctmil.scans.scan import AIR_HU, Acquisition, Scan
from ctmil.scans.source import ScanSource, ScanWarning, read_scan
from ctmil.scans.summary import ScanSummary, content_hash, summarise
from ctmil.scans.tissue import Anatomy, Tissue, body_mask
from ctmil.scans.volumes import LabelVolume, read_label_volume

__all__ = [
    "AIR_HU",
    "Acquisition",
    "Anatomy",
    "Geometry",
    "LabelVolume",
    "Scan",
    "ScanSource",
    "ScanSummary",
    "ScanWarning",
    "Search",
    "Tissue",
    "body_mask",
    "content_hash",
    "find_scans",
    "is_volume_file",
    "read_label_volume",
    "read_scan",
    "search_scans",
    "summarise",
]
