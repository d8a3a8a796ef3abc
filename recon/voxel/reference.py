"""Ray marching as plain PyTorch formulas: the oracle for the kernels."""

import torch
from torch import Tensor

from recon.kernels.harmonics import harmonics
from recon.voxel import samples as s
from recon.voxel.grid import CORNERS, Grid
from recon.voxel.samples import Rays, Samples, Stepping
from recon.voxel.space import chart_parts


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


def _entry(at_zero: Tensor, rate: Tensor, near: float) -> Tensor:
    return torch.where(rate > 0, -at_zero / torch.where(rate > 0, rate, 1), 0).amax(1).clamp(min=near)


def _points_in_chart(grid: Grid, rays: Rays, chart: Tensor, step: float) -> tuple[Tensor, ...]:
    """Evenly spaced grid points along each ray's part in one chart: their ray, place, depth and path so far;
    and for each ray, that part's first depth and length."""
    matrix, low, high = chart_parts(chart)
    base, slope = rays.origins @ matrix[:, :3].T + matrix[:, 3], rays.directions @ matrix[:, :3].T
    at_zero, rate = _clearance(base, low, high), _clearance(slope, low, high)
    first = _entry(at_zero, rate, grid.space.near)
    last = torch.where(rate < 0, -at_zero / rate, torch.inf).amin(1).clamp(max=grid.space.far)
    meets = (first < last) & ((rate != 0) | (at_zero >= 0)).all(1)
    depths = torch.stack([first, last], 1)
    ends = base[:, None] + depths[:, :, None] * slope[:, None]
    points = ends[..., :3] / ends[..., 3:]
    lengths = torch.where(meets, (points[:, 1] - points[:, 0]).norm(dim=1), 0)

    lengths = torch.where(lengths < 1e6 * step, lengths, 0)  # not finite, or absurd
    counts = (lengths / step - rays.offsets).ceil().clamp(min=0).long()
    ray = torch.repeat_interleave(counts)
    path = (
        torch.arange(len(ray), device=ray.device) - (counts.cumsum(0) - counts)[ray] + rays.offsets[ray]
    ) * step
    shares = torch.stack([1 - path / lengths[ray], path / lengths[ray]], 1)
    perspective = shares / ends[ray, :, 3]
    depth = (perspective * depths[ray]).sum(1) / perspective.sum(1)
    return ray, (shares[:, :, None] * points[ray]).sum(1), depth, path, first, lengths


def march(grid: Grid, log_density: Tensor | None, rays: Rays, stepping: Stepping) -> Samples:
    parts = [
        _points_in_chart(grid, rays, chart.to(rays.origins.dtype), stepping.step) for chart in grid.charts
    ]
    firsts, lengths = (torch.stack([part[column] for part in parts]) for column in (4, 5))
    earlier = ((firsts[None] < firsts[:, None]) * lengths).sum(1)
    ray, points, depth = (torch.cat([part[column] for part in parts]) for column in range(3))
    path = torch.cat([part[3] + before[part[0]] for part, before in zip(parts, earlier, strict=True)])
    order = path.argsort(stable=True)
    order = order[ray[order].argsort(stable=True)]

    points = points.clamp(min=0).minimum(grid.space.cells.to(points) - 1e-3)
    cells = grid.find(points.int())
    order = order[cells[order] >= 0]
    thickness = torch.zeros_like(depth)
    if log_density is not None:
        thickness[order] = step_thickness(
            interpolate(grid, cells[order], points[order].frac(), log_density)[:, 0], stepping.step
        )
    order = order[-torch.expm1(-thickness[order]) >= stepping.min_alpha]
    order = order[(-sum_before(thickness[order], ray[order])).exp() >= stepping.min_transmittance]

    ray, points, thickness = ray[order], points[order], thickness[order]
    light_left = (-sum_before(thickness, ray) - thickness).exp()
    values = [
        *points.frac().T,
        sample_weights(thickness, ray),
        light_left,
        thickness,
        path[order],
        depth[order],
    ]
    starts = torch.searchsorted(ray, torch.arange(len(rays.origins) + 1, device=ray.device))
    return Samples(
        torch.stack([cells[order], ray, points[:, 0] // 4], 1).int(),
        torch.stack(values, 1),
        starts,
        stepping.step,
    )


def owning_charts(grid: Grid, cells: Tensor) -> Tensor:
    """(N, 3) cells to the numbers of their charts."""
    _, lows, highs = chart_parts(grid.charts)
    return ((cells[:, None] >= lows) & (cells[:, None] < highs)).all(2).int().argmax(1)


def follow_rays(grid: Grid, samples: Samples, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """The samples' fractions and depths as functions of their rays. Each keeps its distance, in cells, from
    where its ray enters its chart."""
    cells, ray = grid.cells[samples.places[:, s.CELL]], samples.places[:, s.RAY]
    matrix, low, high = chart_parts(grid.charts[owning_charts(grid, cells)].to(origins.dtype))
    base = (matrix[..., :3] * origins[ray, None]).sum(2) + matrix[..., 3]
    slope = (matrix[..., :3] * directions[ray, None]).sum(2)
    first = _entry(_clearance(base, low, high), _clearance(slope, low, high), grid.space.near)
    (base, base_w), (slope, slope_w) = base.split(3, 1), slope.split(3, 1)
    start = (base + first[:, None] * slope) / (base_w + first[:, None] * slope_w)
    unit = torch.nn.functional.normalize(slope * base_w - base * slope_w, dim=1)
    distance = ((cells + samples.values[:, :3] - start) * unit).sum(1, keepdim=True).detach()
    places = start + distance * unit
    depths = ((places * base_w - base) * unit).sum(1) / ((slope - places * slope_w) * unit).sum(1)
    return places - cells, depths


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
            2 * spread + weights * samples.step / 3,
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
