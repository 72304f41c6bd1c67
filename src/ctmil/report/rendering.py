"""Every page is made from a template here, so that each keeps text as text and shows no UID."""

import base64
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ctmil.report import verdict
from ctmil.wording import counted

# A DICOM UID has three parts or more, and in practice at least 20 characters.
_UID = re.compile(r"[0-9](?=[0-9.]{19})[0-9]*(\.[0-9]+){2,}")
_UID_CHARACTERS_SHOWN = 6


def render(template: str, values: Mapping[str, Any]) -> str:
    text = _environment().get_template(template).render(values, version=version("ctmil"))
    # Exports name files and folders by UID, and those names can turn up in any message.
    return _UID.sub(lambda uid: f"…{uid[0][-_UID_CHARACTERS_SHOWN:]}", text)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ctmil.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["counted"] = counted
    environment.filters["cut_off"] = verdict.cut_off
    return environment
