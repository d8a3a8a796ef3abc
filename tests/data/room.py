"""A ray-traced room with a pillar off its centre, for tests that need photos, masks and depth to agree."""

import numpy as np

from recon.data import Camera
from tests.data import captures

WALLS = np.array([[-6.0, -5.0, -1.0], [5.0, 6.0, 5.0]])
PILLAR = np.array([[-0.2, -0.5, -0.6], [0.7, 0.2, 0.6]])


def orbit(count=10):
    return captures.ring(count, 48, 36, radius=4.5)


def trace(origin, rays):
    """Depth along each ray, and whether it ends on the pillar."""
    rays = rays + 1e-9
    walls = ((WALLS[:, None, None] - origin) / rays).max(0).min(-1)
    slabs = (PILLAR[:, None, None] - origin) / rays
    enters, leaves = slabs.min(0).max(-1), slabs.max(0).min(-1)
    on_pillar = (enters > 0) & (enters < leaves)
    return np.where(on_pillar, enters, walls), on_pillar


def colors(places):
    waves = np.random.default_rng(0).normal(0, 2, (3, 3, 6))
    return np.uint8(128 + 20 * np.sin(np.einsum("...i,icw->...cw", places, waves)).sum(-1))


def look(camera: Camera):
    """The photo, the depth, the pillar's outline and each pixel's place."""
    rays = camera.rays()[1].double().numpy()
    depth, on_pillar = trace(camera.position, rays)
    places = camera.position + depth[..., None] * rays
    return colors(places), depth, on_pillar, places


def write(root, cameras, points=True, mask=None, alpha=None, depth=None):
    """`mask` and `alpha` take a view's number and outline, and `depth` its number and depth."""
    captures.write_transforms(root, cameras)
    cloud = []
    for i, (camera, name) in enumerate(zip(cameras, captures.names_for(cameras), strict=True)):
        photo, z, outline, places = look(camera)
        if alpha:
            photo = np.dstack([photo, np.uint8(255) * alpha(i, outline)])
        captures.save(root / "images" / name, photo)
        if mask:
            captures.save(root / "masks" / name, mask(i, outline))
        if depth:
            (root / "depth").mkdir(exist_ok=True)
            np.save(root / "depth" / name.replace("png", "npy"), depth(i, z))
        cloud.append(places[2::5, 2::5].reshape(-1, 3))
    if points:
        (root / "init.ply").write_bytes(captures.ply_bytes(captures.xyz(np.concatenate(cloud))))
