"""Stated limits on what is read, and readers of text, arrays, JSON and YAML that keep to them."""

import json
import re
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from recon.data.memory import main_memory_bytes
from recon.errors import InputError

MAX_PIXELS = 2**27  # an image: 134 megapixels
MAX_VIEWS = 100_000
MAX_POINTS = 100_000_000
MAX_SPLATS = 30_000_000  # in a packed file
SPLAT_BYTES = 400  # the most that one takes while it is read, beside its file's own bytes
MAX_JSON_BYTES = 128 * 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 20_000  # with every alias expanded
MAX_NESTING = 32
MAX_HEADER_BYTES = 2**20  # a PLY's header, or a file that holds one matrix
FEWER_SPLATS = "Allow it more memory, or shrink the model on a larger machine with `recon export --max-mb`."


def check_pixels(width: int, height: int, what: object) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{what} is {width} × {height} pixels, past the limit of {MAX_PIXELS:,}. Use smaller images."
        )


def check_count(count: int, limit: int, things: str, source: object) -> None:
    if count > limit:
        raise InputError(
            f"{source} declares {count:,} {things}, past the limit of {limit:,}. "
            "If the file is not damaged, use a part of it."
        )


def check_splats(count: int, file_bytes: int, source: object) -> None:
    """Before unpacking. No real scene packs into less than a byte a Gaussian."""
    check_count(count, MAX_SPLATS, "Gaussians", source)
    if count > max(file_bytes, 2**18):
        raise InputError(
            f"{source} declares {count:,} Gaussians in only {file_bytes:,} bytes. Export or copy it again."
        )
    check_splat_memory(count, file_bytes, source)


def check_splat_memory(count: int, file_bytes: int, source: object) -> None:
    needed = count * SPLAT_BYTES + file_bytes
    if needed <= main_memory_bytes():
        with suppress(MemoryError):
            np.empty(needed, np.uint8)  # it touches no page, and fails under a limit such as `ulimit -v`
            return
    raise InputError(
        f"{source} holds {count:,} Gaussians. Reading them takes about {needed / 2**30:.1f} GiB of memory, "
        f"which this process cannot get. {FEWER_SPLATS}"
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's refusals into messages. Lets only regular files by, since a pipe would hang."""
    try:
        if not path.is_file():
            raise InputError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
            )
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: Path, max_bytes: int) -> str:
    with reading(path):
        check_count(path.stat().st_size, max_bytes, "bytes", path)
        return path.read_text(encoding="utf-8-sig")


def map_array(path: Path) -> np.ndarray:
    """A `.npy` file, mapped, so that a header which declares more than the file holds allocates nothing."""
    with reading(path), path.open("rb"):
        try:  # Windows raises OSError for a mapping that is longer than its file
            return np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise InputError(f"{path} is damaged or cut short: {error}. Copy it again.") from error


def read_json(path: Path) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise ValueError(f"the key {key!r} appears twice")
            result[key] = value
        return result

    text = read_text(path, MAX_JSON_BYTES)
    try:
        document = json.loads(text, object_pairs_hook=mapping)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it or export it again.") from error
    level = [document]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return document
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise _too_deep(path)


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))


def parse_yaml(text: str, source: str = "the text") -> Any:
    """`source` names the text in messages."""
    check_count(len(text), MAX_YAML_BYTES, "characters", source)
    try:
        _measure_yaml(text, source)
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{source}{line} is not valid YAML: {problem}.") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the rest: `!!bool maybe`
        raise InputError(f"{source} is not valid YAML: {error}.") from error


def _too_deep(source: object) -> InputError:
    return InputError(
        f"{source} is nested past the limit of {MAX_NESTING} levels. Check that it is the right file."
    )


def _measure_yaml(text: str, source: str) -> None:
    """Finds the size and depth that the document has once aliases are expanded, without expanding them."""
    anchored: dict[str | None, tuple[int, int]] = {}  # size and height
    unclosed: list[tuple[str | None, int]] = []  # anchor, and the count of values before it
    heights = [0]  # of the tallest child so far, in the document and in each unclosed collection
    count = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            heights.append(0)
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = unclosed.pop(), heights.pop() + 1
            anchored[anchor] = count - before, height
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise InputError(f"{source}: the alias *{event.anchor} contains itself. Write the value out.")
            size, height = anchored.get(event.anchor, (1, 0))
            count += size
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        heights[-1] = max(heights[-1], height)
        if len(unclosed) + height > MAX_NESTING:
            raise _too_deep(source)
        check_count(count, MAX_YAML_VALUES, "values or more, counting aliases", source)


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and drops YAML 1.1's octal numbers, base 60 and dates."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.removeprefix("tag:yaml.org,2002:") if isinstance(node, yaml.ScalarNode) else None
        if kind in ("int", "float") and ":" in node.value:
            problem = f"{node.value} is ambiguous. Write one plain number, such as 1.5, or put text in quotes"
            raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)
        if kind == "int" and re.fullmatch(r"[-+]?0[0-9_]+", node.value):
            return int(node.value.replace("_", ""))
        return node.value if kind == "timestamp" else super().construct_object(node, deep)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"the key {key.value!r} appears twice", key.start_mark
                    )
                seen.add(key.value)
        return node
