"""Evidence that is connected across slices becomes a finding, which can be placed and scored."""

from ctmil.findings.candidates import Candidate, find_candidates, label_volume
from ctmil.findings.evidence import CellMap
from ctmil.findings.measures import Measures, measure

__all__ = ["Candidate", "CellMap", "Measures", "find_candidates", "label_volume", "measure"]
