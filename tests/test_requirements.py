import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("system", "machine", "release", "has_wheel"),
    [
        ("linux", "x86_64", "6.1.0-21.2-amd64", True),
        ("win32", "AMD64", "11", True),
        ("darwin", "arm64", "23.6.0", True),
        ("linux", "aarch64", "5.15.148-tegra", False),
        ("win32", "ARM64", "11", False),
        ("darwin", "arm64", "22.6.0", False),
    ],
)
def test_pycolmap_is_required_just_where_it_has_a_wheel(system, machine, release, has_wheel):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    there = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    markers = [need.marker for need in map(Requirement, project["dependencies"]) if need.name == "pycolmap"]
    assert any(marker.evaluate(there | {"python_version": "3.14"}) for marker in markers) == has_wheel
    assert not any(marker.evaluate(there | {"python_version": "3.15"}) for marker in markers)
