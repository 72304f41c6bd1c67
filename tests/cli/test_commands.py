import inspect
import json
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command
from typer.testing import CliRunner

import ctmil
from ctmil.cli.commands import app
from tests.scans.exports import datasets, make_truth, save_all
from tests.tiny import TINY, as_arguments


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda command: command.name)
def test_each_option_is_also_the_python_functions(command):
    parameters = inspect.signature(getattr(ctmil, command.name)).parameters
    accepted = set(parameters)
    if "options" in parameters:
        accepted |= set(typing.get_args(parameters["options"].annotation)[0].__annotations__)
    assert set(inspect.signature(command.callback).parameters) <= accepted


@pytest.mark.parametrize("name", [command.name for command in app.registered_commands])
def test_the_help_gives_an_example_that_parses_and_no_type_for_flags(name):
    shown = run(name, "--help").stdout
    assert f"Example: ctmil {name}" in shown and "<bool>" not in shown + run("--help").stdout
    command = get_command(app).commands[name]
    assert command.make_context(name, command.help.split(f"ctmil {name} ")[1].split()).params


def test_check_says_when_only_some_scans_have_a_contrast_agent(tmp_path):
    for number, agent in enumerate(["Iohexol", "Iohexol", "NONE"], 1):
        slices = datasets(make_truth(number), study=number, ContrastBolusAgent=agent)
        save_all(slices, tmp_path / f"scans/s{number}")
    (remark,) = [one for one in ctmil.check(tmp_path / "scans").remarks if "contrast" in one]
    assert "2 of 3 scans" in remark and "s3" in remark and "s1" not in remark
    shutil.rmtree(tmp_path / "scans/s3")
    assert not [one for one in ctmil.check(tmp_path / "scans").remarks if "contrast" in one]


def test_the_version_is_that_of_the_changelog():
    newest = (Path(__file__).parents[2] / "CHANGELOG.md").read_text().split("## ")[1].split()[0]
    result = run("--version")
    assert (result.exit_code, result.stdout) == (0, f"ctmil {newest}\n")


def test_help_and_check_do_not_import_torch(phantoms, tmp_path):
    check = ["check", phantoms.scans, phantoms.scan_labels, "--out", tmp_path]
    for arguments in (["--help"], check):
        command = [sys.executable, "-X", "importtime", "-m", "ctmil", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "typer" in done.stderr and "torch" not in done.stderr
    assert "brain (level 40, width 80)" in done.stdout
    assert Image.open(tmp_path / "contact-sheet.png").getextrema() == (0, 255)


def test_check_lists_every_problem_in_one_pass(phantoms, tmp_path):
    scans = shutil.copytree(phantoms.scans, tmp_path / "scans")
    (scans / "head001").rename(scans / "unlisted")
    broken = next((scans / "head002").iterdir())
    broken.write_bytes(broken.read_bytes()[:-500])
    result = run("check", scans, phantoms.scan_labels, "--set", "validation.folds=30")
    assert result.exit_code == 1
    for part in ("head001", "unlisted", broken.name, "validation.folds"):
        assert part in result.stdout


def test_a_refusal_is_a_message_and_an_exit_code(phantoms, tmp_path):
    result = run(
        "train", phantoms.scans, phantoms.scan_labels, "--label", "leson", "--out", tmp_path
    )
    assert result.exit_code == 1 and "Did you mean 'lesion'" in result.stderr


def test_the_demo_trains_predicts_and_can_be_run_again(tmp_path):
    for _ in range(2):
        result = run("demo", "--out", tmp_path / "demo", *as_arguments(TINY))
        figures = json.loads((tmp_path / "demo/run/metrics.json").read_text())["targets"]["lesion"]
        assert result.exit_code == 0
        assert f"{figures['scan']['pooled']['auroc']['value']:.3f}" in result.stdout
    scan = tmp_path / "demo/data/scans/head001"
    assert run("predict", tmp_path / "demo/run", scan, "--out", tmp_path / "one").exit_code == 0
    assert (tmp_path / "one/scans.csv").read_text().splitlines()[1].startswith("head001,")
