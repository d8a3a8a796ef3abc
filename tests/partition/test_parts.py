"""The cells, the timetable, and the number of parts."""

from types import SimpleNamespace

import pytest
import torch

from recon.partition.assembly import cut_out
from recon.partition.cells import FAR, Cells
from recon.partition.count import extent, part_count
from recon.partition.timetable import Timetable
from recon.points import Gaussians, PointField
from tests.data.flights import flight


def views_of(cameras):
    return [SimpleNamespace(camera=camera, depth_range=None) for camera in cameras]


def discs(means, size=0.05):
    count = len(means)
    return PointField(
        Gaussians(
            means=means,
            log_scales=torch.full((count, 3), size).log(),
            quaternions=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
            opacity_logits=torch.ones(count, 1),
            sh_dc=torch.zeros(count, 3),
            sh_rest=torch.zeros(count, 3, 15),
        )
    )


@pytest.fixture(scope="module")
def ground():
    return discs(torch.cartesian_prod(torch.arange(-1, 1, 0.1), torch.arange(-5, 5, 0.1), torch.zeros(1)))


@pytest.fixture(scope="module")
def cells(ground):
    return Cells.of(ground, views_of(flight(1, 30)), 3)


def test_a_strip_is_cut_across_into_equal_cells_that_share_the_views_at_their_borders(cells):
    below = cells.holding(torch.tensor([[*camera.position[:2], 0] for camera in flight(1, 30)]).float())
    assert below.unique_consecutive(return_counts=True)[1].tolist() == [10, 10, 10]
    assert cells.views[below, torch.arange(30)].all()
    assert cells.views.sum(1).min() > 10 and cells.views.sum(1).max() <= 14


def test_the_horizon_is_in_no_cell(cells):
    horizon = torch.tensor([[100.0, 0, 0]])
    assert cells.holding(horizon) == FAR
    assert [cut_out(discs(horizon), cells, part).primitives for part in range(3)] == [0, 0, 0]


def test_parts_that_agree_leave_no_seam(ground, cells):
    pieces = [cut_out(ground, cells, part) for part in range(3)]
    assert max(piece.primitives for piece in pieces) < 0.4 * ground.primitives
    joined = PointField(Gaussians.cat(piece.gaussians for piece in pieces))
    for camera in flight(1, 30):
        whole, parts = (field.render(camera, (1, 1, 1)).alpha for field in (ground, joined))
        assert (parts - whole).min() > -0.01 and (parts - whole).max() < 0.1  # their tails add up to more


def test_parts_follow_the_ground_and_not_the_photos_alone():
    town, square = views_of(flight(40, 40)), views_of(flight(40, 40, step=0.01))
    assert extent(square) == 1 and extent(town) == 1600 / 250
    assert [part_count(town, ranks) for ranks in (1, 2, 3)] == [4, 4, 6]
    assert part_count(square, 2) == part_count(town[:700], 2) == 1


@pytest.mark.parametrize(
    ("width", "expected"), [(1, {10: [0], 40: [1], 60: [2]}), (2, {36: [0, 1], 60: [2]})]
)
def test_time_is_shared_by_size(width, expected):
    timetable = Timetable([1, 3, 2], [0.0] * 3, width)
    ended = {step + 1: timetable.advance(step / 60, (step + 1) / 60) for step in range(60)}
    assert {step: tasks for step, tasks in ended.items() if tasks} == expected
