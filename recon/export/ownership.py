"""Telling the files that recon wrote from the user's, which it replaces only when asked.

A file is known by how its content begins. That holds wherever it is copied, and however a command ended.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from recon.errors import InputError

HEAD_BYTES = 2**24
# 8-bit RGB with no metadata, at zlib's fastest level.
QUICK_PNG = rb"\x89PNG.{8}IHDR.{8}\x08\x02.{11}IDAT\x78\x01"


def begins_with(path: Path, signature: bytes) -> bool:
    """Whether it is a file whose start matches that regular expression."""
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return re.match(signature, file.read(HEAD_BYTES), re.DOTALL) is not None


def refuse_foreign(paths: Iterable[Path], signature: bytes | None, cure: str) -> None:
    """Each must be absent or have the signature. A link counts as present, even if it leads nowhere."""
    for path in paths:
        if os.path.lexists(path) and not (signature and begins_with(path, signature)):
            raise InputError(f"{path} already exists, and is not this command's to replace. {cure}")
