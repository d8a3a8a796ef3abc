"""Imports run down the layout of docs/architecture.md, and form no cycle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "recon").rglob("*.py")
}


def imported_by(module):
    """Wherever the statement is: at the top, in a function or under TYPE_CHECKING."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else node.module for name in names}
    return found & SOURCES.keys()


@pytest.fixture(scope="module")
def imports():
    return {module: imported_by(module) for module in SOURCES}


def folder_of(module):
    """None for the modules at the top of the package."""
    parts = SOURCES[module].relative_to(ROOT).parts
    return parts[1] if len(parts) > 2 else None


def test_no_modules_import_each_other(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(SOURCES)


def test_imports_run_down_the_documented_layout(imports):
    layout = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").partition("## Layout")[2]
    cells = re.findall(r"^\| (`recon/.*?) \|", layout.partition("\n## ")[0], re.MULTILINE)
    rows = {folder: row for row, cell in enumerate(cells) for folder in re.findall(r"`recon/(\w+)`", cell)}
    assert rows.keys() == set(map(folder_of, SOURCES)) - {None}
    wrong = [
        (module, other)
        for module, others in imports.items()
        for other in others
        if None not in (pair := (folder_of(module), folder_of(other)))
        and (rows[pair[0]] > rows[pair[1]] or set(pair) == {"voxel", "points"})
    ]
    assert wrong == []
