"""Libraries that only some commands and files need."""

from importlib import import_module
from typing import Any

from recon.errors import InputError


def import_extra(module: str, extra: str, purpose: str = "This") -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra, purpose) from None


def missing_extra(package: str, extra: str, purpose: str = "This") -> InputError:
    return InputError(
        f"{purpose} needs {package}, which is not installed. In recon's checkout: pip install '.[{extra}]'"
    )
