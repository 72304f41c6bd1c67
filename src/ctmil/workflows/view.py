"""`ctmil view` opens every scan of a run in the browser, where its labels can be corrected."""

import time
import webbrowser
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ctmil.report.text import Summary
from ctmil.viewer.corrections import Corrections
from ctmil.viewer.run import Run
from ctmil.viewer.server import serving
from ctmil.wording import counted
from ctmil.workflows.options import PathLike


@dataclass(frozen=True)
class Viewed:
    corrections: Path
    changed_scans: int
    command: str | None
    """It trains on the corrections, if there are any."""
    ok: bool = True

    def summary(self) -> Summary:
        if not self.changed_scans:
            return Summary([], ["No label has been corrected."])
        scans = counted(self.changed_scans, "scan")
        lines = [f"Corrections to {scans}: {self.corrections}", f"To train on them: {self.command}"]
        return Summary([], lines)


def view(
    run: PathLike, scans: PathLike | None = None, *, port: int = 0, no_browser: bool = False
) -> Viewed:
    """Serves the run until it is interrupted. `scans` is needed only if the scans have moved."""
    opened = Run(Path(run), None if scans is None else Path(scans))
    corrections, count = Corrections(opened), len(opened.index.entries)
    with serving(opened, corrections, port) as served, suppress(KeyboardInterrupt):
        print(f"Showing {counted(count, 'scan')} at this link. Press Ctrl+C to stop.")
        print(served.link, flush=True)
        if not no_browser:
            webbrowser.open(served.link_for_one_use())
        while True:
            time.sleep(60)
    changed = sum(any(corrections.counts(number)) for number in range(count))
    return Viewed(corrections.folder, changed, corrections.command)
