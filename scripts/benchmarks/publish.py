"""Measures the figures in the docs again, and writes them into their pages.

A figure stands between `<!-- figure: NAME -->` and `<!-- end -->`: a block of shell commands, what they
print, and a line that names the commit and the host. Without names, it measures every figure that is older
than the last change under recon/. Each is saved as it ends, so a run that is stopped can go on later.

The commands expect RECON_SCENES, and RELEASE: a checkout of the release (`git worktree add`).
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch

FIGURE = re.compile(r"(<!-- figure: (\S+) -->\s*```sh\n(.*?)```\n)(.*?)<!-- end -->", re.DOTALL)
STAMP = re.compile(r"^Measured at (\w+),", re.MULTILINE)


class Figure(NamedTuple):
    page: Path
    commands: str
    commit: str | None


def figures(checkout: Path) -> dict[str, Figure]:
    return {
        name: Figure(page, commands, next(iter(STAMP.findall(result)), None))
        for page in sorted(checkout.glob("docs/*.md"))
        for _, name, commands, result in FIGURE.findall(page.read_text("utf-8"))
    }


def git(checkout: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, text=True)


def is_current(checkout: Path, commit: str | None) -> bool:
    return commit is not None and git(checkout, "diff", "--quiet", commit, "--", "recon").returncode == 0


def host() -> str:
    cores, vectors = torch.get_num_threads(), torch.backends.cpu.get_cpu_capability()
    return f"{cores} {platform.machine()} cores with {vectors}, and PyTorch {torch.__version__}"


def measure(checkout: Path, name: str, figure: Figure) -> None:
    commit = git(checkout, "rev-parse", "--short", "HEAD").stdout.strip()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euc", figure.commands],
        cwd=checkout,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    if done.returncode:
        sys.exit(f"{done.stdout}The commands of {name} failed, and its figures are left as they were.")
    result = f"\n{done.stdout.strip()}\n\nMeasured at {commit}, on {host()}.\n\n<!-- end -->"
    text = FIGURE.sub(
        lambda old: old[1] + result if old[2] == name else old[0], figure.page.read_text("utf-8")
    )
    figure.page.write_text(text, "utf-8")


def main(checkout: Path, arguments: list[str]) -> None:
    known = figures(checkout)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--list", action="store_true", help="only say which figures are out of date")
    args = parser.parse_args(arguments)
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"there is no figure {unknown[0]}; the figures are {', '.join(known)}")
    if not (args.list or is_current(checkout, "HEAD")):
        parser.error("commit the changes under recon/ first, since each figure names its commit")
    for name in args.names or [name for name in known if not is_current(checkout, known[name].commit)]:
        print(f"{name}, in {known[name].page.name}", flush=True)
        if not args.list:
            measure(checkout, name, known[name])


if __name__ == "__main__":
    main(Path(__file__).parents[2], sys.argv[1:])
