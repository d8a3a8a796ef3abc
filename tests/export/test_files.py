import sys

import imageio_ffmpeg
import numpy as np
import pytest

from recon.errors import InputError
from recon.export.files import replacing
from recon.export.video import write_video


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.ply").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_impossible_place_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write .*a\.ply"), replacing(tmp_path / "file" / "a.ply"):
        pass


def test_a_video_keeps_its_frames_colours_and_rate(tmp_path):
    colors = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    write_video((np.full((33, 47, 3), color, np.uint8) for color in colors), 12, tmp_path / "a b.mp4")
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a b.mp4"))
    assert (about["size"], about["fps"], about["codec"]) == ((48, 34), 12, "h264")
    np.testing.assert_allclose(
        [np.frombuffer(f, np.uint8).reshape(-1, 3).mean(0) for f in frames], colors, atol=4
    )


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(InputError, match=r"pip install '\.\[video\]'"):
        write_video([], 30, tmp_path / "a.mp4")
