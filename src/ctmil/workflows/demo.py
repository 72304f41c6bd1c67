"""`ctmil demo`: the ordinary pipeline on a phantom cohort."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ctmil.config.loading import Changes
from ctmil.runtime.files import claim, fingerprint
from ctmil.runtime.progress import console, say
from ctmil.scans.phantoms import write_cohort
from ctmil.workflows.check import check
from ctmil.workflows.options import Options, PathLike, settings_from
from ctmil.workflows.results import Results
from ctmil.workflows.train import train

_SCANS = 40


def demo(out: PathLike = "ctmil-demo", *, seed: int | None = None, set: Changes = ()) -> Results:
    """Writes DICOM phantoms with their labels and masks to `out/data`, and the run to `out/run`."""
    folder, options = Path(out), Options(label="lesion", seed=seed, set=set)
    settings = settings_from(options)
    with claim(folder, fingerprint("demo", settings)):
        say(f"Writing {_SCANS} phantom head scans to {folder / 'data'}")
        data = folder / "data"
        if not data.exists():
            with TemporaryDirectory(dir=folder) as partial:
                write_cohort(Path(partial) / "data", scans=_SCANS, seed=settings.seed)
                (Path(partial) / "data").rename(data)
        scans, labels = data / "scans", data / "slices.csv"
        checked = check(scans, labels, out=folder / "check", **options)
        console.print(checked.summary(), crop=False)
        return train(scans, labels, out=folder / "run", masks=data / "masks", **options)
