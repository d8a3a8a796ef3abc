"""Ray marching as plain PyTorch formulas: the oracle for the kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from recon.kernels.harmonics import harmonics
from recon.voxel import samples as s
from recon.voxel.grid import Grid
from recon.voxel.samples import Rays, Samples, Stepping
from recon.voxel.space import BRICK, chart_parts
from recon.voxel.tree import CORNERS


def trilinear_weights(fractions: Tensor) -> Tensor:
    """(N, 3) to (N, 8)."""
    return torch.where(
        torch.tensor(CORNERS, device=fractions.device) > 0, fractions[:, None], 1 - fractions[:, None]
    ).prod(2)


def interpolate(grid: Grid, cells: Tensor, fractions: Tensor, table: Tensor) -> Tensor:
    return (trilinear_weights(fractions)[:, :, None] * table[grid.corners[cells]]).sum(1)


def sum_before(values: Tensor, rays: Tensor) -> Tensor:
    """For each sample, the sum over the earlier samples of its ray."""
    exact, rays = values.cpu().double(), rays.cpu().contiguous()  # mps has no float64
    running = exact.cumsum(0) - exact
    return (running - running[torch.searchsorted(rays, rays)]).to(values.dtype).to(values.device)


def _clearance(homogeneous: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """(N, 6): how far inside each face of a box a point is, times its w."""
    point, w = homogeneous.split(3, 1)
    return torch.cat([point - low * w, high * w - point], 1)


def _in_charts(charts: Tensor, origins: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
    """Each ray as base + t·slope in its own chart, and the clearances of those two."""
    matrix, low, high = chart_parts(charts)
    base = (matrix[..., :3] * origins[:, None]).sum(2) + matrix[..., 3]
    slope = (matrix[..., :3] * directions[:, None]).sum(2)
    return base, slope, _clearance(base, low, high), _clearance(slope, low, high)


def _entry(at_zero: Tensor, rate: Tensor, near: float) -> Tensor:
    return torch.where(rate > 0, -at_zero / torch.where(rate > 0, rate, 1), 0).amax(1).clamp(min=near)


class _Segments(NamedTuple):
    """The parts of rays in charts, each ray's from near to far."""

    ray: Tensor
    start: Tensor  # (N, 3), in cells of level 0
    unit: Tensor
    length: Tensor
    depths: Tensor  # (N, 2), at the ends
    ws: Tensor


def _segments(grid: Grid, rays: Rays) -> _Segments:
    charts = grid.charts.to(rays.origins.dtype).repeat(len(rays.origins), 1)
    ray = torch.arange(len(rays.origins), device=grid.device).repeat_interleave(len(grid.charts))
    base, slope, at_zero, rate = _in_charts(charts, rays.origins[ray], rays.directions[ray])
    first = _entry(at_zero, rate, grid.space.near)
    last = torch.where(rate < 0, -at_zero / rate, torch.inf).amin(1).clamp(max=grid.space.far)
    depths = torch.stack([first, last], 1)
    ends = base[:, None] + depths[:, :, None] * slope[:, None]
    start, end = (ends[..., :3] / ends[..., 3:]).unbind(1)
    length = (end - start).norm(dim=1)
    meets = (
        (first < last) & ((rate != 0) | (at_zero >= 0)).all(1) & (length > 0) & (length < s.LONGEST_SEGMENT)
    )
    met = meets.nonzero()[:, 0]
    met = met[_by_group(ray[met], first[met])]
    columns = ray, start, (end - start) / length[:, None], length, depths, ends[..., 3]
    return _Segments(*(column[met] for column in columns))


def _by_group(groups: Tensor, values: Tensor) -> Tensor:
    order = values.argsort(stable=True)
    return order[groups[order].argsort(stable=True)]


def _crossings(grid: Grid, segments: _Segments) -> tuple[Tensor, ...]:
    """The ways of segments through bricks: their segment and brick, and where they begin and end."""
    going = torch.arange(len(segments.ray), device=grid.device)
    path, limit = torch.zeros_like(segments.length), grid.space.cells.to(segments.start) - grid.nudge
    found = [(going[:0], going[:0], path[:0], path[:0])]
    while len(going):
        start, unit, length = segments.start[going], segments.unit[going], segments.length[going]
        place = start + path[:, None] * unit + torch.where(unit < 0, -grid.nudge, grid.nudge)
        place = place.clamp(min=0).minimum(limit)
        brick, level = grid.tree.find(place / BRICK)
        side = BRICK / 2 ** level[:, None]
        low, reach = side * (place / side).floor(), side * (-1 - brick[:, None]).clamp(min=0)
        ahead = torch.where(unit < 0, start - low + reach, low + side + reach - start)
        leaving = (ahead / unit.abs()).nan_to_num(torch.inf).amin(1).minimum(length)
        is_inside, goes_on = (brick >= 0) & (leaving > path), (leaving > path) & (leaving < length)
        found.append((going[is_inside], brick[is_inside], path[is_inside], leaving[is_inside]))
        going, path = going[goes_on], leaving[goes_on]
    return tuple(map(torch.cat, zip(*found, strict=True)))


def march(grid: Grid, log_density: Tensor | None, rays: Rays, stepping: Stepping) -> Samples:
    """On each level, samples lie at (k + offset) steps of that level's cells from their segment's start."""
    segments = _segments(grid, rays)
    segment, brick, entering, leaving = _crossings(grid, segments)
    offset, spacing = (
        rays.offsets[segments.ray[segment]],
        entering.new_tensor(stepping.step) / 2 ** grid.bricks[brick, 3],
    )
    before, until = ((path / spacing - offset).ceil() for path in (entering, leaving))
    counts = (until - before).clamp(max=s.BRICK_DIAGONAL / stepping.step + 1).long()
    crossing = torch.repeat_interleave(counts)
    number = torch.arange(len(crossing), device=grid.device) - (counts.cumsum(0) - counts)[crossing]
    path = (number + (before + offset)[crossing]) * spacing[crossing]
    order = _by_group(segment[crossing], path)
    segment, brick, path = segment[crossing[order]], brick[crossing[order]], path[order]

    (low, level), ray = grid.bricks[brick].split(3, 1), segments.ray[segment]
    places = (segments.start[segment] + path[:, None] * segments.unit[segment]) * 2**level - BRICK * low
    places = places.clamp(0, s.BRICK_END)
    cells, thickness = grid.cell_numbers(brick, places.int()), torch.zeros_like(path)
    kept = (cells >= 0).nonzero()[:, 0]
    if log_density is not None:
        interpolated = interpolate(grid, cells[kept], places[kept].frac(), log_density)[:, 0]
        thickness[kept] = step_thickness(interpolated, stepping.step)
    kept = kept[-torch.expm1(-thickness[kept]) >= stepping.min_alpha]
    kept = kept[(-sum_before(thickness[kept], ray[kept])).exp() >= stepping.min_transmittance]

    ray, segment, path, thickness, level = (
        ray[kept],
        segment[kept],
        path[kept],
        thickness[kept],
        level[kept, 0],
    )
    shares = torch.stack([segments.length[segment] - path, path], 1) / segments.ws[segment]
    values = [
        *places[kept].frac().T,
        sample_weights(thickness, ray),
        (-sum_before(thickness, ray) - thickness).exp(),
        thickness,
        sum_before(segments.length, segments.ray)[segment] + path,
        (shares * segments.depths[segment]).sum(1) / shares.sum(1),
    ]
    slabs = (grid.space.size[0] << level) + low[kept, 0]
    starts = torch.searchsorted(ray, torch.arange(len(rays.origins) + 1, device=ray.device))
    return Samples(
        torch.stack([cells[kept], ray, slabs, level], 1).int(), torch.stack(values, 1), starts, stepping.step
    )


def follow_rays(grid: Grid, samples: Samples, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """The samples' fractions and depths as functions of their rays. Each keeps its distance, in cells, from
    where its ray enters its chart."""
    cell, ray, scale = (
        samples.places[:, s.CELL],
        samples.places[:, s.RAY],
        2 ** samples.places[:, s.LEVEL, None],
    )
    cells, charts = grid.cells[cell], grid.charts[grid.cell_charts[cell]].to(origins.dtype)
    base, slope, at_zero, rate = _in_charts(charts, origins[ray], directions[ray])
    first = _entry(at_zero, rate, grid.space.near)
    (base, base_w), (slope, slope_w) = base.split(3, 1), slope.split(3, 1)
    start = (base + first[:, None] * slope) / (base_w + first[:, None] * slope_w)
    unit = torch.nn.functional.normalize(slope * base_w - base * slope_w, dim=1)
    distance = (((cells + samples.values[:, :3]) / scale - start) * unit).sum(1, keepdim=True).detach()
    places = start + distance * unit
    depths = ((places * base_w - base) * unit).sum(1) / ((slope - places * slope_w) * unit).sum(1)
    return places * scale - cells, depths


def step_thickness(log_density: Tensor, step: float) -> Tensor:
    return step * log_density.clamp(max=s.MAX_LOG_DENSITY).exp()


def sample_weights(thickness: Tensor, rays: Tensor) -> Tensor:
    return -torch.expm1(-thickness) * (-sum_before(thickness, rays)).exp()


def composite(samples: Samples, weights: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Each ray's weighted sum of features, and its totals."""
    ray, path = samples.places[:, s.RAY], samples.values[:, s.PATH]
    spread = path * sum_before(weights, ray) - sum_before(weights * path, ray)
    totals = torch.stack(
        [
            torch.ones_like(path),
            samples.values[:, s.SAMPLE_DEPTH],
            path,
            2 * spread,
        ],
        1,
    )
    sums, totals = (
        values.new_zeros(samples.rays, values.shape[1]).index_add(0, ray, weights[:, None] * values)
        for values in (features, totals)
    )
    return sums, totals


def total_variation(grid: Grid, cells: Tensor, table: Tensor) -> Tensor:
    """A Huber loss along the three edges at each cell's first corner."""
    corners = table[grid.corners[cells]]
    return torch.nn.functional.huber_loss(corners[:, [1, 2, 4]], corners[:, [0, 0, 0]], reduction="sum")


def direction_basis(directions: Tensor) -> Tensor:
    """(N, 16): a constant, then the harmonics."""
    return torch.nn.functional.pad(
        harmonics(torch.nn.functional.normalize(directions, dim=1)), (1, 0), value=1.0
    )


def network(weights: Tensor, features: Tensor, basis: Tensor) -> Tensor:
    """(N, 4): RGB and padding."""
    first, second, last = weights.split([32, weights.shape[1], 4])
    hidden = ((torch.cat([features, basis], 1) @ first).relu() @ second).relu()
    return torch.nn.functional.pad(features[:, :3] + hidden @ last[:3].T, (0, 1)).sigmoid()
