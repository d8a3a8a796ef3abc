"""Takes sharp frames from a video, in sRGB and with square pixels."""

import logging
import re
import subprocess
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import laplace
from tqdm import tqdm

from recon.data import limits, panoramas
from recon.errors import InputError
from recon.extras import import_extra

log = logging.getLogger(__name__)
logging.getLogger("imageio_ffmpeg").setLevel(logging.ERROR)  # it warns of every turned or stretched video

CANDIDATES = 4  # frames compared for each one kept, on average
THUMBNAIL, LEAST_MOTION = 128, 0.1  # pixels. Where nothing moves, time decides
SQUARE_PIXELS = "scale='round(iw*max(sar,1))':'round(ih/min(sar,1))',setsar=1"
# Paper white is 203 nits (ITU-R BT.2408). What is brighter than half of that is rolled off, not clipped.
FROM_HDR = (
    "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:param=0.5:desat=0,"
    "zscale=t=iec61966-2-1,format=gbrp"
)
FROM_WIDE_GAMUT = "zscale=p=bt709,format=gbrp"


def sharpest_frames(video: Path, count: int, by_time: bool) -> Iterator[tuple[int, Image.Image]]:
    """Cuts the video into `count` stretches of equal motion or time, and gives the sharpest frame of each."""
    ffmpeg, path = import_extra("imageio_ffmpeg", "video", f"Reading {video}"), str(video.absolute())
    try:
        with closing(ffmpeg.read_frames(path)) as probe:
            facts = next(probe)
        limits.check_pixels(facts["size"][0], facts["size"][1], video)
        seconds = facts["duration"] or ffmpeg.count_frames_and_secs(path)[1]
        rate = min(facts["fps"] or 30, CANDIDATES * count / max(seconds, 1e-3))
        expected, read = max(1, round(rate * seconds)), 0
        if by_time:
            stretches = np.arange(expected) * count // expected
        else:
            stretches = equal_stretches(_motions(ffmpeg, path, rate, expected), count)
        filters = ",".join([f"fps={rate:.6f}", *_to_srgb(facts["pix_fmt"]), SQUARE_PIXELS])
        with closing(ffmpeg.read_frames(path, output_params=["-vf", filters])) as stream:
            size = next(stream)["size"]
            frames = enumerate(tqdm(stream, "Choosing frames", expected, leave=False, disable=None), 1)
            for stretch, group in groupby(frames, lambda f: int(stretches[min(f[0], len(stretches)) - 1])):
                candidates = ((number, Image.frombytes("RGB", size, data)) for number, data in group)
                read, frame = max(candidates, key=lambda candidate: _sharpness(candidate[1]))
                yield stretch, frame
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, LookupError) as error:
        raise InputError(f"{video} is damaged or holds no video. Copy or export it again.") from error
    if read + CANDIDATES < 0.9 * expected:
        log.warning(f"{video} ends after {read / rate:.0f} of its {seconds:.0f} seconds; it may be cut short")


def equal_stretches(motions: np.ndarray, count: int) -> np.ndarray:
    """Each frame's stretch. A jerk or a cut counts as one stretch at most, so that none is left empty."""
    if len(motions) <= count:
        return np.arange(len(motions))
    ranked = np.sort(motions)
    length = (ranked.cumsum()[-count:] / np.arange(1, count + 1)).min()
    motions = motions.clip(max=length)
    return ((motions.cumsum() - motions / 2) / length).astype(int)


def _motions(ffmpeg: Any, path: str, rate: float, expected: int) -> np.ndarray:
    """How far the picture has moved since the frame before: the mean optical flow of thumbnails."""
    import cv2

    flow: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)  # its stubs refuse None
    filters = f"fps={rate:.6f},scale={THUMBNAIL}:{THUMBNAIL}:flags=area"
    with closing(
        ffmpeg.read_frames(path, "gray", output_params=["-vf", filters], bits_per_pixel=8)
    ) as stream:
        next(stream)
        progress = tqdm(stream, "Measuring motion", expected, leave=False, disable=None)
        frames = (np.frombuffer(data, np.uint8).reshape(THUMBNAIL, THUMBNAIL) for data in progress)
        moves = [np.linalg.norm(flow.calc(*pair, None), axis=2).mean() for pair in pairwise(frames)]
    return np.array([0, *moves]) + LEAST_MOTION


def is_spherical(video: Path) -> bool:
    """By the projection that ffmpeg lists among its side data."""
    ffmpeg = import_extra("imageio_ffmpeg", "video", f"Reading {video}").get_ffmpeg_exe()
    listing = subprocess.run([ffmpeg, "-nostdin", "-i", video.absolute()], capture_output=True).stderr
    found = re.search(rb"(?im)^\s+spherical[ \w]*: ([ \w]*(equirectangular|cubemap))", listing)
    if found and found[1] != b"equirectangular":
        raise panoramas.refusal(f"{video} has the projection `{found[1].decode()}`")
    return bool(found)


def _to_srgb(pixel_format: str) -> list[str]:
    """Filters for what ffmpeg describes as, say, `yuv420p10le(tv, bt2020nc/bt2020/arib-std-b67)`."""
    if "unknown" in pixel_format:  # zscale needs all three of matrix, primaries and transfer
        return []
    if "arib-std-b67" in pixel_format or "smpte2084" in pixel_format:
        return [FROM_HDR]
    return [FROM_WIDE_GAMUT] if "/bt2020/" in pixel_format or "/smpte432/" in pixel_format else []


def _sharpness(frame: Image.Image) -> float:
    grey = frame.convert("L").reduce(1 + max(frame.size) // 1000)
    return float(laplace(np.asarray(grey, np.float32)).var())
