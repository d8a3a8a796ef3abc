"""What must hold for every kernel in every .cu file."""

import re

import pytest

from recon.cuda import nvrtc
from recon.cuda.compiler import SOURCES, cached_image, compile_source
from recon.kernels.checks import run_check
from tests.cuda.samples import CPU, all_checks
from tests.emulator import emulate, kernels_of

CUDA_SOURCES = sorted(SOURCES.glob("*.cu"))


def spilled_bytes(source, target, *options):
    uncached = [] if nvrtc.installed().version.startswith("12") else ["--no-cache"]  # a hit has no log
    _, log = compile_source(source, target, "--ptxas-options=-v", *uncached, *options)
    found = re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads", log)
    assert {name for name, *_ in found} >= set(kernels_of(source)), log
    return {name: int(stores) + int(loads) for name, stores, loads in found if int(stores) + int(loads)}


@pytest.mark.parametrize(("major", "card"), [("12", min), ("12", max), ("13", min), ("13", 90), ("13", max)])
@pytest.mark.parametrize("source", CUDA_SOURCES, ids=lambda source: source.name)
def test_compiles_without_spills(source, major, card, monkeypatch):
    compiler = nvrtc.Nvrtc(nvrtc.copies_of(major)[0])
    monkeypatch.setattr(nvrtc, "installed", lambda: compiler)
    assert spilled_bytes(source, f"sm_{card(compiler.architectures) if callable(card) else card}") == {}


def test_a_spill_is_seen(tmp_path):
    source = tmp_path / "greedy.cu"
    source.write_text("""
        struct GreedyArgs { volatile float* x; };
        extern "C" __global__ void greedy(GreedyArgs a) {
            float held[64];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = a.x[i];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) a.x[i] = held[63 - i];
        }""")
    assert spilled_bytes(source, "sm_90", "--maxrregcount=32")["greedy"] > 0


@pytest.mark.emulated
def test_the_self_checks_hold_every_kernel_to_the_reference():
    with emulate() as emulator:
        for check in all_checks():
            assert run_check(check, "cuda", CPU).problem is None, check.name
    launched = {(source.name, kernel) for source, kernel, _ in emulator.launches}
    assert launched == {(source.name, kernel) for source in CUDA_SOURCES for kernel in kernels_of(source)}

    for source, kernel, threads in set(emulator.launches):
        ptx = cached_image(source, "compute_75").decode()
        if bound := re.search(rf"\.entry {kernel}\([^{{]*?\.maxntid (\d+)", ptx):
            assert threads <= int(bound[1]), f"{kernel} is launched beyond its __launch_bounds__"


def test_adam_moves_16_bytes_at_a_time():
    for entry in cached_image(SOURCES / "adam.cu", "compute_75").decode().split(".entry ")[1:]:
        assert re.search(r"ld\.global\.(v4\.[fbu]32|v2\.[bu]64)", entry)
        assert re.search(r"st\.global\.(v4\.[fbu]32|v2\.[bu]64)", entry)
