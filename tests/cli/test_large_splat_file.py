"""A splat file that reaches far beyond what a camera sees from close by."""

from types import SimpleNamespace

import numpy as np

from recon import Camera, save_splats
from recon.cli.source import open_source
from tests.export.helpers import blobs


def test_a_long_strip_shows_from_close_by_and_opens_whole(tmp_path):
    places = np.linspace([-5000, 0, 0], [5000, 0, 0], 20_001)
    save_splats(blobs((places, 0.1, (1.0, 0.0, 0.0))).gaussians, path := tmp_path / "strip.ply")
    source = open_source(path, SimpleNamespace(scene=None, device="cpu", up="z", background=None))
    close = Camera.look_at((4000, 0, 20), (4000, 0, 0), (0, 1, 0), 64, 64, 20)
    assert source.field.render(source.transform.to_normalised(close), (0, 0, 0)).alpha.max() > 0.5
    for camera in (source.opening_view()[0], *source.viewpoints(60)):
        pixels, depths = camera.project(source.field.positions()[[500, -500]])
        assert (depths > 0).all() and (pixels > 0).all() and (pixels < camera.width).all()
