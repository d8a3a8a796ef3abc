"""A subject's splats on the side that no camera saw."""

import numpy as np
import pytest
import torch
import trimesh

from recon.export.backing import backed
from recon.export.pipeline import Request, write_export
from recon.export.regions import Box
from recon.export.selection import Selection
from recon.training.metrics import psnr
from tests.export.helpers import asset_of, blobs, read_field, ring

RADIUS, RED, BLUE, GREEN = 0.2, [0.9, 0.1, 0.1], [0.1, 0.1, 0.9], [0.1, 0.9, 0.1]
SHELL = RADIUS * trimesh.creation.icosphere(4).vertices
CAMERAS, FRONT = ring(7, 0.1, 96, arc=42), np.array([np.cos(np.radians(18)), np.sin(np.radians(18)), 0])
HALF = (SHELL[SHELL @ FRONT > 0], 0.008, RED)
BEHIND = ring(20, 0.1, 96)[11]


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr("recon.export.backing.RESOLUTION", 48)


def test_the_back_is_closed_and_strays_go_but_a_thin_part_and_the_seen_views_stay():
    aerial = np.linspace([0, 0, RADIUS], [0, 0, 1.5 * RADIUS], 30)
    strays = [-1.35 * RADIUS * FRONT, [0, 0.9 * RADIUS, 1.4 * RADIUS]]
    field = blobs(HALF, (aerial, 0.002, GREEN), (strays, 0.002, BLUE))
    closed = backed(asset_of(field, CAMERAS), field)
    strongest = closed.gaussians.sh_dc.argmax(1)
    assert (strongest == 1).sum() >= len(aerial) and not (strongest == 2).any()
    assert psnr(*(one.render(CAMERAS[0], (1, 1, 1)).color for one in (field, closed))) > 35
    back = closed.render(BEHIND, (1, 1, 1))
    assert 1 - 1.2 * RADIUS < back.depth[48, 48] < 1 - 0.3 * RADIUS  # the open half would be at 1.2
    assert back.color[48, 48].tolist() == pytest.approx(RED, abs=0.1)


def test_an_export_is_closed_only_as_a_subject_and_within_its_box(tmp_path):
    asset, upper = asset_of(blobs(HALF), CAMERAS), Box(np.array([0, 0, 0.5]), np.ones(3), np.eye(3))
    for subject in (False, True):
        write_export(asset, Request(selection=Selection(subject, box=upper)), tmp_path / "a.ply")
        places = read_field(tmp_path / "a.ply", asset.transform).positions()
        assert ((places @ torch.tensor(FRONT).float()).min() < -0.3 * RADIUS) == subject
        assert places[:, 2].min() > -1e-4
