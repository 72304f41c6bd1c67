"""Installs ctmil in .venv on any system, and runs a program there: python3 run.py ctmil demo"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def create_environment() -> None:
    """uv finds or fetches the Python that .python-version names. Failing that, this one serves."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        python = [Path(folder, PROGRAMS.name, "python"), "-m"]
        subprocess.run([*python, "pip", "install", "-q", "uv"], check=True)
        if subprocess.run([*python, "uv", "venv", "-q", "--seed"], cwd=ROOT).returncode:
            print("The Python in .python-version could not be had, so the present one is used.")
            venv.create(PROGRAMS.parent, with_pip=True, symlinks=os.name != "nt")


def install(package: str) -> None:
    """uv fetches the torch that suits this machine's GPU, or a small one if it has none."""
    if not PROGRAMS.exists():
        create_environment()
    python = [PROGRAMS / "python", "-m"]
    subprocess.run([*python, "pip", "install", "-q", "uv"], check=True)
    suited = [*python, "uv", "pip", "install", "-q", "--torch-backend", "auto", "-e", package]
    if subprocess.run(suited, cwd=ROOT).returncode:
        print("Some networks block download.pytorch.org, so pip now takes torch from its index.")
        subprocess.run([*python, "pip", "install", "-q", "-e", package], cwd=ROOT, check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program, *arguments = sys.argv[1:]
    install(".[test]" if program == "pytest" else ".")
    sys.exit(subprocess.run([PROGRAMS / program, *arguments]).returncode)
