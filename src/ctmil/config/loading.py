"""Settings come from a preset, a TOML file and single changes. Each overrides the one before."""

import tomllib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ValidationError

from ctmil.config.settings import Settings
from ctmil.config.windows import Window
from ctmil.errors import InputError, nearest

type Changes = Mapping[str, Any] | Iterable[str]
"""They are values by dotted key, or `KEY=VALUE` strings."""

_PRESETS = Path(__file__).parent / "presets"
PRESETS = tuple(sorted(path.stem for path in _PRESETS.glob("*.toml")))
_WITHOUT_MAP = "without_map"
_NO_INT8 = "ctmil no longer has trunk.int8, and runs the trunk in floating point."


def load_settings(
    preset: str | None = None, config: Path | str | None = None, changes: Changes = ()
) -> Settings:
    given = given_values(config, changes)
    preset = preset or str(given.get("preset", "auto"))
    if preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. {nearest(preset, PRESETS)}")
    base = read_toml(_PRESETS / f"{preset}.toml")
    base.pop(_WITHOUT_MAP, None)
    return changed(Settings(), {**flatten(base), **given, "preset": preset})


def given_values(config: Path | str | None, changes: Changes) -> dict[str, Any]:
    """Returns what the user set, by dotted key, even where it is the preset's own value."""
    from_file = flatten(read_toml(Path(config)) if config else {})
    # Every config.toml of release 0.2 has this key.
    if from_file.pop("trunk.int8", False):
        warnings.warn(f"{config}: {_NO_INT8}", stacklevel=2)
    return from_file | parse_changes(changes)


def values_without_map(preset: str) -> dict[str, Any]:
    """Returns what a preset sets instead for inputs that have no map of the pixels."""
    return flatten(read_toml(_PRESETS / f"{preset}.toml").get(_WITHOUT_MAP, {}))


def changed(settings: Settings, changes: Changes, only: Sequence[str] = ()) -> Settings:
    """Returns a checked copy with other values. `only` names the sections that may change."""
    tree = settings.model_dump()
    optional = dict(_keys(Settings))
    for key, value in parse_changes(changes).items():
        if key == "trunk.int8":
            raise InputError(f"{_NO_INT8} Leave that setting out.")
        if key not in optional:
            by_leaf = [known for known in optional if known.endswith(f".{key}")]
            advice = nearest(by_leaf[0] if by_leaf else key, optional)
            raise InputError(f"There is no setting {key!r}. {advice}")
        section, _, name = key.rpartition(".")
        if only and (section or name) not in only:
            raise InputError(f"{key} cannot be set here, where only {', '.join(only)} apply.")
        unset = optional[key] and value == ""
        (tree[section] if section else tree)[name] = None if unset else value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def load_window(text: str) -> Window:
    try:
        return Window.model_validate(text)
    except ValidationError as error:
        raise InputError(f"--window: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    lines = []
    for fault in error.errors():
        where = ".".join(part for part in fault["loc"] if isinstance(part, str))
        message = fault["msg"].removeprefix("Value error, ")
        lines.append(f"{where}: {message}" if where else message)
    return "\n".join(lines)


def parse_changes(changes: Changes) -> dict[str, Any]:
    if isinstance(changes, Mapping):
        return {k: str(v) if isinstance(v, Path) else v for k, v in flatten(changes).items()}
    values = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"{change!r} gives no value. Write KEY=VALUE, as training.epochs=5.")
        values[key.strip()] = parse_value(text)
    return values


def parse_value(text: str) -> Any:
    """Lists and tables are TOML. Anything else stays text, which the setting's type converts."""
    text = text.strip()
    if not text.startswith(("[", "{", '"', "'")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        raise InputError(f'{text} is not TOML. Write a list as ["brain", "bone"].') from None


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Turns sections into dotted keys."""
    values = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and "." not in key:
            values.update({f"{key}.{name}": item for name, item in value.items()})
        else:
            values[key] = value
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}).") from None
    except ValueError as error:
        raise InputError(f"{path}: not TOML in UTF-8 ({error}).") from None


def to_toml(settings: Settings) -> str:
    """TOML has no null, so a setting without a value is an empty string."""
    tree = {
        key: {name: "" if item is None else item for name, item in value.items()}
        if isinstance(value, dict)
        else value
        for key, value in settings.model_dump(mode="json").items()
    }
    return tomli_w.dumps(tree)


def _keys(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Yields each dotted key, and whether it may be left without a value."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, field.default is None
