"""Times recon's optimizers beside torch's fused Adam, and states each as a share of memory bandwidth.

The cases of a table take turns, so that a busy machine slows them alike. A turn steps untimed for 30 ms and
then times one step, and each figure is the median of the turns. A step that touches 1% of the grid then finds
much of its state in the processor's cache, so one case touches other voxels at every step. The bytes of a
case are those that it must read and write. Bandwidth is the highest that an in-place add, an in-place
scaling or a copy reaches in the same turns. On a CPU, bare loops (bare_loops.cpp) only touch a step's memory.
"""

import argparse
import ctypes
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recon.cpu.build import build
from recon.cpu.memory import zeros_like
from recon.cpu.threads import pool
from recon.kernels import backend_for
from recon.kernels.structs import pack
from recon.optim import MaskedAdam, PerPointAdam

BASELINE = "torch.optim.Adam(fused=True)"
STEP_BYTES = 28  # reads the parameter, gradient and both moments, and writes three of them
WARM_SECONDS = 0.03
POINT_WIDTHS = (3, 3, 4, 1, 3, 45)


class Case(NamedTuple):
    step: Callable[[], object]
    bytes_moved: float
    target: float | None = None  # times as fast as the baseline


def seconds_of(step: Callable[[], object], device: torch.device) -> float:
    if device.type != "cuda":
        warm_until = time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < warm_until:
            step()
        start = time.perf_counter()
        step()
        return time.perf_counter() - start
    calls = 10  # a training loop queues work ahead of the GPU too
    torch.cuda.synchronize(device)
    start = time.perf_counter()
    for _ in range(calls):
        step()
    torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / calls


def medians(cases: dict[str, Case], device: torch.device, repeats: int) -> dict[str, float]:
    rounds = [
        {name: seconds_of(case.step, device) for name, case in cases.items()} for _ in range(repeats + 1)
    ]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in cases}


def streaming_cases(elements: int, device: torch.device) -> dict[str, Case]:
    a, b = torch.ones(elements, device=device), torch.ones(elements, device=device)
    return {
        "add": Case(lambda: a.add_(b), 12 * elements),
        "scale": Case(lambda: a.mul_(1), 8 * elements),
        "copy": Case(lambda: a.copy_(b), 8 * elements),
    }


def with_gradient(values: Tensor, grad: Tensor) -> Tensor:
    param = values.detach()  # the cases share the values' memory
    param.grad = grad
    return param


def bare_loop(pairs: list[tuple[Tensor, Tensor]], rows: Tensor, *kernels: str) -> Callable[[], None]:
    """Over values and gradients, with moments of its own."""
    library = ctypes.CDLL(str(build([Path(__file__).resolve().with_name("bare_loops.cpp")])[0]))
    shared = {"rows": rows.sort().values, "listed": len(rows)}
    calls = []
    for values, grad in pairs:
        arrays = {"param": values, "grad": grad, "exp_avg": zeros_like(grad), "exp_avg_sq": zeros_like(grad)}
        arguments = pack(
            "AdamArgs", grad.device, **arrays, **shared, row_count=len(grad), width=grad.shape[1]
        )
        calls += [(getattr(library, kernel), arguments) for kernel in kernels]

    def run() -> None:
        for kernel, arguments in calls:
            kernel(ctypes.byref(arguments.struct), ctypes.byref(pool(torch.get_num_threads())))

    return run


def grid_cases(side: int, device: torch.device) -> dict[str, Case]:
    voxels, channels = side**3, 12
    values, grad = torch.randn(2, voxels, channels, device=device).unbind()
    hundredths = torch.randperm(voxels, device=device).split(max(1, voxels // 100))  # scattered, in no order
    touched, others = hundredths[0], itertools.cycle(hundredths[:100])
    sparse_grad = grad * torch.zeros_like(grad).index_fill_(0, touched, 1)  # half of its zeros are −0
    dense_bytes, touched_bytes = STEP_BYTES * values.numel(), STEP_BYTES * channels * len(touched)

    rated = MaskedAdam([param := with_gradient(values, grad)])
    rated.set_pervoxel_lr(torch.randint(1, 100, (voxels, 1), device=device), param=param)
    masked = MaskedAdam([with_gradient(values, sparse_grad)], skip_zero_grad=True)
    listed = MaskedAdam([with_gradient(values, sparse_grad)], skip_zero_grad=True)
    moving = MaskedAdam([with_gradient(values, grad)], skip_zero_grad=True)
    masked_bytes = 4 * grad.numel() + touched_bytes * 6 / 7
    cases = {
        BASELINE: Case(torch.optim.Adam([with_gradient(values, grad)], fused=True).step, dense_bytes),
        "MaskedAdam, dense": Case(MaskedAdam([with_gradient(values, grad)]).step, dense_bytes, 1),
        "MaskedAdam, per-voxel rate": Case(rated.step, dense_bytes + 4 * voxels),
        "MaskedAdam, masked, 1% touched": Case(masked.step, masked_bytes, 3.5),
        "MaskedAdam, row-listed, 1% touched": Case(lambda: listed.step(visible=touched), touched_bytes, 25),
        "MaskedAdam, row-listed, another 1% each step": Case(
            lambda: moving.step(visible=next(others)), touched_bytes
        ),
    }
    if backend_for(values) == "cpu":
        bare = partial(bare_loop, [(values, sparse_grad)], touched)
        cases["a bare loop for the masked step"] = Case(bare("read_gradient", "touch_rows"), masked_bytes)
        cases["a bare loop for the row-listed step"] = Case(bare("touch_rows"), touched_bytes)
    return cases


def point_cases(points: int, device: torch.device) -> dict[str, Case]:
    pairs = [torch.randn(2, points, width, device=device).unbind() for width in POINT_WIDTHS]
    rate, visible = torch.rand(points, 1, device=device), torch.rand(points, device=device) < 0.25

    def params() -> list[Tensor]:
        return [with_gradient(values, grad) for values, grad in pairs]

    dense = PerPointAdam([{"params": params(), "per_point_lr": rate}])
    in_part = PerPointAdam([{"params": params(), "per_point_lr": rate}], per_row_steps=True)
    point_bytes, per_row = STEP_BYTES * sum(POINT_WIDTHS), 4 * len(POINT_WIDTHS)
    cases = {
        BASELINE: Case(torch.optim.Adam(params(), fused=True).step, points * point_bytes),
        "PerPointAdam, all points": Case(dense.step, points * (point_bytes + per_row)),
        "PerPointAdam, 25% visible, per-row steps": Case(
            lambda: in_part.step(visible=visible), int(visible.sum()) * (point_bytes + 3 * per_row)
        ),
    }
    if backend_for(rate) == "cpu":
        rows = visible.nonzero()[:, 0]
        cases["a bare loop for those points"] = Case(
            bare_loop(pairs, rows, "touch_rows"), len(rows) * point_bytes
        )
    return cases


def benchmark(
    device: torch.device, side: int = 160, points: int = 10**6, repeats: int = 15
) -> dict[str, Any]:
    torch.manual_seed(0)
    streams = streaming_cases(2 * 12 * side**3, device)
    tables, peaks = {}, {}
    for title, make_cases, size in (
        (f"{side}³ × 12 grid", grid_cases, side),
        (f"{points:,} points × {sum(POINT_WIDTHS)}", point_cases, points),
    ):
        cases = make_cases(size, device)
        times = medians(cases | streams, device, repeats)
        peak = max(case.bytes_moved / times[name] for name, case in streams.items())
        peaks[title] = peak / 1e9
        tables[title] = {
            name: {
                "ms": 1e3 * times[name],
                "speedup": times[BASELINE] / times[name],
                "target": case.target,
                "bandwidth_share": case.bytes_moved / times[name] / peak,
            }
            for name, case in cases.items()
        }
        del cases
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "backend": backend_for(torch.zeros(1, device=device)),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "bandwidth_gb_s": peaks,
        "tables": tables,
    }


def as_markdown(report: dict[str, Any]) -> str:
    lines = ["{device}, {threads} threads, back end {backend}, torch {torch}".format(**report)]
    for title, rows in report["tables"].items():
        lines += [
            "",
            f"| {title} | ms | speed-up | of {report['bandwidth_gb_s'][title]:.0f} GB/s |",
            "| --- | ---: | ---: | ---: |",
        ]
        for name, row in rows.items():
            share = row["bandwidth_share"]
            lines.append(f"| {name} | {row['ms']:.2f} | {row['speedup']:.2f}× | {share:.0%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--side", type=int, default=160, help="voxels along each edge of the grid")
    parser.add_argument("--points", type=int, default=10**6)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()
    report = benchmark(args.device, args.side, args.points, args.repeats)
    print(as_markdown(report))
    for rows in report["tables"].values():
        for name, row in rows.items():
            if row["speedup"] < (row["target"] or 0):
                print(f"{name} misses its target of {row['target']:g}×.", file=sys.stderr)
    if args.json:
        args.json.write_text(json.dumps(report, indent=2), encoding="utf-8")


if __name__ == "__main__":
    main()
