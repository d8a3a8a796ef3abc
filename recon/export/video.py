"""MP4 files that browsers and players accept."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from recon.export.files import replacing
from recon.extras import import_extra


def write_video(frames: Iterable[np.ndarray], fps: float, path: Path) -> None:
    """Encodes (H, W, 3) bytes as H.264. An odd side gains one row or column, which 4:2:0 colour needs."""
    ffmpeg = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()  # its own writer hides ffmpeg's failure
    even = (np.pad(f, [(0, f.shape[0] % 2), (0, f.shape[1] % 2), (0, 0)], mode="edge") for f in frames)
    with replacing(path) as partial:
        height, width, _ = (first := next(even)).shape
        options = f"-v error -xerror -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i pipe:0"
        options += " -c:v libx264 -pix_fmt yuv420p -crf 18 -movflags +faststart"
        # Untagged video is decoded with one colour matrix or another, by its size and by the player.
        options += " -vf scale=out_color_matrix=bt709 -colorspace bt709"
        options += " -color_primaries bt709 -color_trc iec61966-2-1"
        # A relative name could pass for an option or a protocol.
        command = [ffmpeg, *options.split(), "-f", "mp4", str(partial.absolute())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert process.stdin is not None
            try:
                with suppress(BrokenPipeError):  # ffmpeg has stopped, and says why
                    for frame in chain([first], even):
                        process.stdin.write(frame.tobytes())
            finally:
                complaint = process.communicate()[1].decode(errors="replace").strip()
        if process.returncode or complaint:  # older versions end with 0 after a failed write
            reason = complaint.splitlines()[0] if complaint else f"status {process.returncode}"
            raise OSError(f"ffmpeg failed ({reason})")
