"""`ctmil demo` runs the ordinary pipeline on a phantom cohort."""

from pathlib import Path

from ctmil.config.loading import Changes, parse_changes
from ctmil.runtime.executor import once
from ctmil.runtime.files import atomic, claim, fingerprint
from ctmil.runtime.progress import console, say
from ctmil.scans.phantoms import write_cohort
from ctmil.workflows.check import check
from ctmil.workflows.command import command
from ctmil.workflows.options import Options, PathLike, settings_from
from ctmil.workflows.publishing.results import Results
from ctmil.workflows.train import train

_SCANS = 40
# Phantoms are easy, and a first look should not take long.
_BRIEF = {"validation.members": 2}


@command()
def demo(out: PathLike = "ctmil-demo", *, seed: int | None = None, set: Changes = ()) -> Results:
    """Writes DICOM phantoms with their labels and masks to `out/data`, and the run to `out/run`."""
    changes = _BRIEF | parse_changes(set)
    folder, options = Path(out), Options(label="lesion", seed=seed, set=changes)
    settings = settings_from(options)
    with claim(folder, fingerprint("demo", settings.without_hardware())):
        say(f"Writing {_SCANS} phantom head scans to {folder / 'data'}")
        data = folder / "data"
        _write_phantoms(data, settings.seed)
        scans, labels = data / "scans", data / "slices.csv"
        checked = check(scans, labels, out=folder / "check", **options)
        console.print(checked.summary(), crop=False)
        return train(scans, labels, out=folder / "run", masks=data / "masks", **options)


@once
def _write_phantoms(folder: Path, seed: int) -> None:
    if not folder.exists():
        with atomic(folder) as partial:
            write_cohort(partial, scans=_SCANS, seed=seed)
