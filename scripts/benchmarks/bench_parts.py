"""Trains generated towns whole, in parts and on two ranks, on Linux. Fails if it misses a target.

Runs end by their planned steps, and not by a clock. Those that the folder already has are not repeated.

  python scripts/benchmarks/bench_parts.py /tmp/towns --length quick
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from town import write_town


class Case(NamedTuple):
    photos: int
    parts: int | None = None
    ranks: int = 1


CASES = {"small": Case(300), "parts": Case(300, 2), "ranks": Case(300, 2, 2), "large": Case(3000)}
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

Figures = dict[str, Any]


def train(scene: Path, output: Path, case: Case, length: str) -> None:
    """What each rank runs."""
    import recon
    from recon.points.strategy import DefaultStrategy

    figures: Figures = {"held": 0}

    class Watched(DefaultStrategy):
        def after_step(self, cloud: Any, state: Any, context: Any) -> None:
            super().after_step(cloud, state, context)
            figures.update(held=max(figures["held"], len(cloud)), training=time.process_time())

    values = {"scene.path": scene, "output": output, "points.parts": case.parts, "train.device": "cpu"}
    values |= {"train.length": length, "train.max_minutes": 10_000}
    recon.train(recon.load_settings(None, values), strategy=Watched())
    figures.update(seconds=time.process_time(), mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    (output / f"rank{os.environ.get('RANK', 0)}.json").write_text(json.dumps(figures))


def measured(name: str, scene: Path, output: Path) -> Figures:
    """Of several ranks, the largest figure."""
    case = CASES[name]
    if not scene.exists():
        write_town(scene, case.photos, int(scene.parent.name))
    if not (output / "rank0.json").exists():
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}", *LOOPBACK]
        command = [sys.executable, *launcher * (case.ranks > 1), *sys.argv, "--worker", name]
        subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True, stdout=sys.stderr)
    ranks = [json.loads(path.read_text()) for path in output.glob("rank*.json")]
    metrics = json.loads((output / "metrics.json").read_text())
    return metrics | {key: max(rank[key] for rank in ranks) for key in ranks[0]}


def misses(small: Figures, parts: Figures, ranks: Figures, large: Figures) -> list[str]:
    targets = {
        "the large town is within 0.5 dB": large["psnr"] > small["psnr"] - 0.5,
        "it takes at most 12 times as long": large["seconds"] < 12 * small["seconds"],
        "it takes at most twice the memory": large["mb"] < 2 * small["mb"],
        "parts are within 0.3 dB of the whole": parts["psnr"] > small["psnr"] - 0.3,
        "two ranks give one rank's quality": ranks["psnr"] > parts["psnr"] - 0.1,
        "each rank trains about half": ranks["held"] < 0.65 * ranks["primitives"],
    }
    return [target for target, is_met in targets.items() if not is_met]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the towns and the runs")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--width", type=int, default=48, help="of the photos")
    parser.add_argument("--length", choices=["quick", "normal", "thorough"], default="normal")
    parser.add_argument("--worker", choices=CASES, help=argparse.SUPPRESS)
    args = parser.parse_args()

    def paths(name: str) -> tuple[Path, Path]:
        folder = args.folder.resolve() / str(args.width)
        return folder / f"town-{CASES[name].photos}", folder / args.length / name

    if args.worker:
        train(*paths(args.worker), CASES[args.worker], args.length)
        return
    found = {name: measured(name, *paths(name)) for name in args.cases}
    print(
        "| photos | `points.parts` | ranks | steps | PSNR | Gaussians | most in training on a rank "
        "| CPU s to the last step | CPU s in all | peak MB |\n" + "| --- " * 10 + "|"
    )
    for name, row in found.items():
        photos, parts, ranks = CASES[name]
        print(
            f"| {photos:,} | {parts or 'default'} | {ranks} | {row['steps']:,} | {row['psnr']:.2f} "
            f"| {row['primitives']:,} | {row['held']:,} | {row['training']:.0f} | {row['seconds']:.0f} "
            f"| {row['mb']:.0f} |"
        )
    if found.keys() == CASES.keys() and (missed := misses(**found)):
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
