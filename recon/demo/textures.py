"""Procedural textures: each takes points (3, N) in its object's frame to linear colours (3, N)."""

from collections.abc import Callable

import numpy as np

Texture = Callable[[np.ndarray], np.ndarray]


def rgb(code: str) -> np.ndarray:
    """(3, 1): the linear colour of a hexadecimal sRGB code."""
    return (np.frombuffer(bytes.fromhex(code), np.uint8)[:, None] / np.float32(255)) ** 2.2


CREAM, INK, GOLD = rgb("f3ead6"), rgb("17181d"), rgb("e2b354")
NAVY, TEAL, RUST = rgb("1f3f73"), rgb("1d8a8a"), rgb("c8552f")


def _blend(below: np.ndarray, above: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return below + (above - below) * weight.clip(0, 1).astype(np.float32)


def _noise(points: np.ndarray, frequency: float, seed: int) -> np.ndarray:
    """Fractal noise of about unit variance, as a sum of plane waves."""
    random = np.random.default_rng(seed)
    octaves = np.geomspace(1, 12, 28, dtype=np.float32)[:, None]
    waves = random.standard_normal((28, 3), np.float32) * octaves * frequency
    phases = 7 * random.random((28, 1), np.float32)
    return (np.sin(waves @ points + phases) / octaves).sum(0) * 0.55


def plain(color: np.ndarray) -> Texture:
    return lambda points: np.broadcast_to(color, points.shape)


def walnut(points: np.ndarray) -> np.ndarray:
    x, y, z = points
    grain = np.sin(48 * y + 150 * z + 7 * np.sin(2.3 * x + 1.5 * y) + 1.5 * np.sin(7 * x - 11 * y))
    return _blend(rgb("5a341c"), rgb("8f5c32"), 0.5 + 0.3 * grain + 0.15 * np.sin(70 * y + 9 * x))


def tiles(points: np.ndarray) -> np.ndarray:
    """Eight-pointed stars in a navy border."""
    u, v = np.abs((points[:2] * 2.6) % 1 - 0.5)
    square, diamond = np.maximum(u, v), (u + v) * 0.7071
    star = np.minimum(square, diamond)
    radius = np.hypot(points[0], points[1])
    colors = np.where(star < 0.29, NAVY, CREAM)
    for where, color in [
        (star < 0.225, TEAL),
        (star < 0.12, CREAM),
        (np.hypot(u, v) < 0.07, RUST),
        (u + v > 0.83, RUST),
        (square > 0.485, rgb("c9bda5")),
        (radius > 1.0, NAVY),
        (np.abs(radius - 1.0) < 0.012, GOLD),
    ]:
        colors = np.where(where, color, colors)
    return colors


def planet(points: np.ndarray) -> np.ndarray:
    points = points / np.linalg.norm(points, axis=0)
    height, latitude = _noise(points, 1.7, seed=11) + 0.38, np.abs(points[2])
    sea = _blend(rgb("123f86"), rgb("3aa6c9"), 0.45 + 1.2 * height)
    land = _blend(rgb("e6cf8f"), rgb("3f8a3c"), 2.2 * height + latitude - 0.3)
    land = _blend(land, rgb("8a5530"), 1.5 * height - 1.3)
    return _blend(np.where(height > 0, land, sea), rgb("f4f7fa"), 30 * (latitude + 0.04 * height - 0.93))


def book(cover: np.ndarray, half_size: tuple[float, float, float]) -> Texture:
    """Lying flat, with its spine towards -y."""
    length, width, thickness = half_size

    def texture(points: np.ndarray) -> np.ndarray:
        x, y, z = points
        margin = np.minimum(length - np.abs(x), width - np.abs(y))
        on_spine, on_board = y < 0.02 - width, np.abs(z) > thickness - 0.014
        frame = on_board & (np.abs(margin - 0.045) < 0.006)
        bands = on_spine & (np.abs(np.abs(np.abs(x) - 0.7 * length) - 0.022) < 0.008)
        label = on_spine & (np.abs(x) < 0.3 * length) & (np.abs(z) < 0.4 * thickness)
        pages = CREAM * (0.88 + 0.12 * np.sin(260 * z))
        return np.where(on_spine | on_board, np.where(frame | bands | label, GOLD, cover), pages)

    return texture


def puzzle_cube(half_size: float) -> Texture:
    palette = np.hstack([rgb(code) for code in ("d8262c", "ff8a1e", "ffd92e", "1fa84f", "1c5fd0", "f5f5f0")])
    stickers = np.random.default_rng(4).permutation(np.arange(125) % 6).reshape(5, 5, 5)

    def texture(points: np.ndarray) -> np.ndarray:
        cells = points * (1.5 / half_size) * 1.001 + 2.5  # each face falls just into an outer layer of cells
        gaps = (np.abs(cells % 1 - 0.5) > 0.42).sum(0) > 1
        return np.where(gaps, INK, palette[:, stickers[tuple(cells.astype(int).clip(0, 4))]])

    return texture


def chevrons(points: np.ndarray) -> np.ndarray:
    x, y, z = points
    zigzag = z + 0.05 * np.abs(np.arctan2(y, x) * (4 / np.pi) % 1 - 0.5) * 2 - 0.025
    outside = np.hypot(x, y) > 0.16
    return np.where(outside & (np.abs(zigzag) < 0.125) & ((zigzag + 0.125) % 0.1 < 0.05), RUST, CREAM)
