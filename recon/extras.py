"""Libraries that only some commands and files need."""

from importlib import import_module
from typing import Any

from recon.errors import InputError


def import_extra(module: str, extra: str, purpose: str = "This") -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {error.name}, which is not installed. "
            f"In recon's checkout: pip install '.[{extra}]'"
        ) from None
