"""`compare` runs recipes that are given as presets, sweeps, or grids in TOML."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from ctmil.config.loading import flatten, parse_value, read_toml
from ctmil.errors import InputError, nearest

_FOLDER = Path(__file__).parent / "papers"
GRIDS = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))
_LEARNING_CURVE = "validation.training_share=1,0.75,0.5,0.25"
_ENCODER = "{encoder}"


@dataclass(frozen=True)
class Variant:
    name: str = ""
    preset: str | None = None
    shared: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)

    def joined(self, other: Variant) -> Variant:
        return Variant(
            ", ".join(filter(None, [self.name, other.name])),
            other.preset or self.preset,
            self.shared | other.shared,
            self.own | other.own,
        )


def list_variants(
    presets: Sequence[str],
    sweeps: Sequence[str],
    grid: Path | str | None,
    encoder: Path | str | None,
    learning_curve: bool = False,
) -> list[Variant]:
    """Lists every combination of one preset, one row of the grid and one value of each sweep."""
    names = [name.strip() for text in _listed(presets) for name in text.split(",")]
    axes = [
        _read_grid(grid, encoder) if grid else [],
        [Variant(name, name) for name in names],
        *map(_sweep, _listed(sweeps)),
        _sweep(_LEARNING_CURVE) if learning_curve else [],
    ]
    variants = [Variant()]
    for axis in filter(None, axes):
        variants = [first.joined(second) for first, second in product(variants, axis)]
    if len({variant.name for variant in variants}) < 2:
        raise InputError(
            "There is nothing to compare. Give two or more --preset, a --sweep KEY=A,B, "
            f"--learning-curve or a --grid ({', '.join(GRIDS)})."
        )
    return variants


def _listed(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _sweep(text: str) -> list[Variant]:
    key, equals, listed = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--sweep {text}: write KEY=A,B,C, as network.window_slices=3,5,7.")
    values = parse_value(listed) if listed.startswith("[") else map(str.strip, listed.split(","))
    return [Variant(f"{key.rpartition('.')[2]}={value}", own={key: value}) for value in values]


def _read_grid(grid: Path | str, encoder: Path | str | None) -> list[Variant]:
    path = _FOLDER / f"{grid}.toml" if grid in GRIDS else Path(grid)
    if not path.is_file():
        raise InputError(f"There is no grid {str(grid)!r}. {nearest(str(grid), GRIDS)}")
    content = read_toml(path)
    rows, preset = content.pop("rows", None), content.pop("preset", None)
    if not isinstance(rows, dict) or not all(isinstance(row, dict) for row in rows.values()):
        raise InputError(f'{path}: a grid needs a table [rows."NAME"] of settings for each recipe.')
    variants = []
    for name, row in rows.items():
        own = flatten(row)
        if own.get("trunk.weights") == _ENCODER:
            if encoder is None:
                raise InputError(
                    f"The row {name!r} needs an encoder. Run `ctmil pretrain` on other scans, and "
                    "give its output as --encoder."
                )
            own["trunk.weights"] = str(encoder)
        variants.append(Variant(name, own.pop("preset", preset), flatten(content), own))
    return variants
