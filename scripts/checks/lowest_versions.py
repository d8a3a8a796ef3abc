"""Runs the tests against the lowest version of each dependency that pyproject.toml allows.

python scripts/checks/lowest_versions.py /tmp/lowest [pytest's arguments]

The folder becomes a virtual environment. A dependency with no lower bound gets whatever pip chooses.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def lowest_requirements(project: dict) -> list[str]:
    extras = [names for extra, names in project["optional-dependencies"].items() if extra != "dev"]
    return [
        re.sub(r">=", "==", name, count=1) for names in (project["dependencies"], *extras) for name in names
    ]


def test_tools(project: dict) -> list[str]:
    return [name for name in project["optional-dependencies"]["dev"] if not name.startswith("recon")]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the virtual environment; one that is there is reused")
    parser.add_argument("pytest", nargs=argparse.REMAINDER, help="default: the whole suite")
    args = parser.parse_args()
    python = args.folder.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(args.folder, with_pip=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = lowest_requirements(project)
    print("Lowest versions:", ", ".join(name for name in requirements if "==" in name), flush=True)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements, *test_tools(project)]
    return subprocess.call([*install, "--editable", ROOT]) or subprocess.call(
        [python, "-m", "pytest", *args.pytest], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main())
