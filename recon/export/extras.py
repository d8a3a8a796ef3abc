"""Libraries that only some commands need."""

from importlib import import_module
from typing import Any

from recon.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. In recon's checkout: pip install '.[{extra}]'"
        ) from None
