"""The numbers that Python shares with the kernels, read from their sources so that each is written once."""

import re
from functools import cache
from types import SimpleNamespace
from typing import Any

from recon.kernels.cache import PACKAGE

_DEFINITION = re.compile(
    r'^(?:#include "([^"]+)"|enum \w+ \{([^}]+)\}|constexpr (\w+) ([^;]+);)', re.MULTILINE
)


@cache
def constants(source: str) -> SimpleNamespace:
    """The enumerators and top-level constants of a source, such as "kernels/splat.h", and of its headers."""
    values: dict[str, Any] = {}
    text = re.sub(r"//.*", "", (PACKAGE / source).read_text(encoding="utf-8"))
    for header, enumerators, kind, definitions in _DEFINITION.findall(text):
        if header:
            values |= vars(constants(header))
            continue
        value: Any = -1
        for definition in (enumerators or definitions).split(","):
            name, _, formula = definition.partition("=")
            value = _evaluated(formula, kind == "float", values) if formula else value + 1
            values[name.strip()] = value
    return SimpleNamespace(**values)


def _evaluated(formula: str, is_float: bool, known: dict[str, Any]) -> float:
    """Arithmetic on literals and earlier constants, which reads the same in Python but for suffixes."""
    if is_float:
        return eval(re.sub(r"(?<=[\d.])f\b", "", formula), {}, known)
    return eval(re.sub(r"(?<=[\da-f])u\b", "", formula).replace("/", "//"), {}, known)
