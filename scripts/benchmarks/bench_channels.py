"""Times `recon.rasterization` by the number of channels, in process CPU time on one thread.

The channel counts take turns, and the best round of each counts. A step is the forward and the backward
pass, with no loss or optimizer. The Gaussians are random and fill the picture.
"""

import argparse
import math
import time
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

import recon


def random_gaussians(count: int, side: int) -> dict[str, Tensor]:
    """Their size follows their number, so that a pixel is covered equally often."""
    return {
        "means": 2 * torch.rand(count, 3) - 1 + torch.tensor([0, 0, 3]),
        "quats": torch.randn(count, 4),
        "scales": (0.5 * torch.randn(count, 3)).exp() * 2 / math.sqrt(count),
        "opacities": torch.rand(count),
        "viewmats": torch.eye(4)[None],
        "Ks": side * torch.tensor([[[1.4, 0, 0.5], [0, 1.4, 0.5], [0, 0, 1 / side]]]),
    }


def milliseconds(inputs: dict[str, Tensor], gradient: Tensor, **options: Any) -> tuple[float, float]:
    """Of the forward pass, and of the whole step."""
    leaves = [inputs[name].requires_grad_() for name in ("means", "quats", "scales", "opacities", "colors")]
    start = time.process_time()
    image = recon.rasterization(**inputs, **options)[0]
    forward = time.process_time()
    image.backward(gradient)
    del image
    for leaf in leaves:
        leaf.grad = None
    return 1000 * (forward - start), 1000 * (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=120_000)
    parser.add_argument("--side", type=int, default=800, help="of the picture, in pixels")
    parser.add_argument("--channels", type=int, nargs="+", default=[3, 32, 128])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--render-mode", default="RGB", choices=["RGB", "RGB+ED"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    gaussians, side = random_gaussians(args.count, args.side), args.side
    colors = {channels: torch.rand(args.count, channels) for channels in args.channels}
    gradients = {n: torch.rand(1, side, side, n + (args.render_mode != "RGB")) for n in args.channels}
    times = defaultdict(list)
    for _ in range(args.rounds + 1):  # the first may compile
        for n in args.channels:
            options = {"width": side, "height": side, "render_mode": args.render_mode}
            times[n].append(milliseconds(gaussians | {"colors": colors[n]}, gradients[n], **options))
    best = {n: [min(column) for column in zip(*rounds, strict=True)] for n, rounds in times.items()}
    print(
        f"\n| channels, with {args.count:,} Gaussians at {side}² | forward, ms | ratio | step, ms | ratio |"
    )
    print("| ---:" * 5 + " |")
    for n, own in best.items():
        cells = (f"{ms:.1f} | {ms / base:.1f}" for ms, base in zip(own, best[args.channels[0]], strict=True))
        print(f"| {n} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
