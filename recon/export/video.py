"""MP4 files that browsers and players accept."""

from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from recon.export.extras import import_extra
from recon.export.files import replacing


def write_video(frames: Iterable[np.ndarray], fps: float, path: Path) -> None:
    """Encodes (H, W, 3) bytes as H.264. An odd side gains one row or column, which 4:2:0 colour needs."""
    ffmpeg = import_extra("imageio_ffmpeg", "video")
    even = (np.pad(f, [(0, f.shape[0] % 2), (0, f.shape[1] % 2), (0, 0)], mode="edge") for f in frames)
    # Untagged video is decoded with one colour matrix or another, depending on its size and on the player.
    options = "-crf 18 -movflags +faststart -vf scale=out_color_matrix=bt709 -colorspace bt709"
    options += " -color_primaries bt709 -color_trc iec61966-2-1"
    with replacing(path) as partial:
        first = next(even)
        writer = ffmpeg.write_frames(
            str(partial.absolute()),  # a relative name could pass for an option or a protocol
            (first.shape[1], first.shape[0]),
            fps=fps,
            quality=None,
            macro_block_size=2,
            ffmpeg_log_level="error",
            output_params=options.split(),
        )
        with closing(writer):
            writer.send(None)
            for frame in chain([first], even):
                writer.send(np.ascontiguousarray(frame))
        if partial.stat().st_size == 0:
            raise OSError("ffmpeg encoded nothing")
