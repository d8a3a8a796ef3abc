"""Compiles CUDA sources into the cache."""

from pathlib import Path
from tempfile import TemporaryDirectory

from recon.cuda import nvrtc
from recon.cuda.errors import CudaError
from recon.kernels.cache import PACKAGE, artifact_path, cache_lock, is_whole, store

SOURCES = Path(__file__).parent


def target_for(capability: tuple[int, int]) -> str:
    """Machine code if NVRTC knows the GPU. Else PTX, which the driver translates."""
    compiler, wanted = nvrtc.installed(), 10 * capability[0] + capability[1]
    usable = [known for known in compiler.architectures if known <= wanted]
    if not usable:
        raise CudaError(f"NVRTC {compiler.version} cannot compile for a GPU as old as sm_{wanted}")
    return f"sm_{wanted}" if wanted in usable else f"compute_{max(usable)}"


def compile_source(source: Path, target: str, *extra: str) -> tuple[bytes, str]:
    """The image (a cubin for `sm_*`, PTX for `compute_*`) and the compiler's log."""
    options = [*_options(target), f"--include-path={PACKAGE}", *extra]
    return nvrtc.installed().compile(source, options, machine_code=target.startswith("sm_"))


def cached_image(source: Path, target: str) -> bytes:
    """An image appears in the cache whole or not at all."""
    image = artifact_path(source, f".{target}", nvrtc.installed().version, *_options(target))
    if not is_whole(image):
        with cache_lock(image), TemporaryDirectory(dir=image.parent) as scratch:
            if not is_whole(image):
                (built := Path(scratch, image.name)).write_bytes(compile_source(source, target)[0])
                store(built, image)
    return image.read_bytes()


def _options(target: str) -> list[str]:
    return ["--std=c++17", f"--gpu-architecture={target}"]
