"""Writes tiny captures in each format, from the formats' own definitions and none of the readers' code."""

import json
import os

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from recon.data import Camera, SceneSettings, load_scene

CLOUD = np.random.default_rng(0).uniform(-0.5, 0.5, (12, 3))


def import_pycolmap():
    """Late, since it is slow, and after zlib: pycolmap 4.2.1 loaded first makes Pillow's PNG writer abort."""
    import zlib  # noqa: F401, I001
    import pycolmap

    return pycolmap


def load(path, **settings):
    """With no test views unless asked for, so that `train` is every photo in order."""
    return load_scene(SceneSettings(path=path, **{"test_every": 0, **settings}))


def ring(count=4, width=16, height=12, centre=(0, 0, 0), radius=4.0):
    angles = np.arange(count) * 2 * np.pi / count
    offsets = radius * np.column_stack([0.8 * np.cos(angles), 0.8 * np.sin(angles), np.full(count, 0.6)])
    return [Camera.look_at(centre + offset, centre, (0, 0, 1), width, height, 40) for offset in offsets]


def names_for(cameras):
    return [f"{i:02d}.png" for i in range(len(cameras))]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write_photos(folder, cameras, names=None):
    """Photo i is a flat grey of 10 (i + 1), so that `number` can tell which one a view got."""
    for i, (camera, name) in enumerate(zip(cameras, names or names_for(cameras), strict=True)):
        save(folder / name, np.full((camera.height, camera.width, 3), 10 * (i + 1), np.uint8))


def number(view):
    return round(int(view.photo().pixels[0, 0, 0]) / 10) - 1


def assert_cameras(scene, expected, views=None):
    """Each view has the camera that belongs to its photo."""
    for view in scene.train + scene.test if views is None else views:
        found, wanted = scene.transform.to_input(view.camera), expected[number(view)]
        np.testing.assert_allclose(found.intrinsics[:6], wanted.intrinsics[:6], rtol=1e-9)
        np.testing.assert_allclose(found.world_from_camera, wanted.world_from_camera, rtol=0, atol=1e-6)
        assert found.lens == wanted.lens


def colmap_camera(camera):
    model = {"pinhole": "PINHOLE", "opencv": "FULL_OPENCV", "fisheye": "OPENCV_FISHEYE"}[camera.lens.kind]
    return [model, *camera.intrinsics[:6], *camera.lens.coefficients]


def write_model(folder, cameras, names=None, points=CLOUD, tracks=None, image_ids=None, camera_ids=None):
    """A COLMAP text model. `tracks` lists, for each point, the positions of the cameras that see it."""
    image_ids = image_ids or list(range(1, len(cameras) + 1))
    camera_ids = camera_ids or image_ids
    tracks = tracks or [range(len(cameras))] * len(points)
    seen = [[] for _ in cameras]
    point_lines, image_lines = [], []
    for point_id, (point, track) in enumerate(zip(points, tracks, strict=True), 1):
        pairs = [value for i in track for value in (image_ids[i], len(seen[i]))]
        point_lines.append([point_id, *point, 255, 51, 0, 0.25 * point_id, *pairs])
        for i in track:
            seen[i].append(point_id)
    for i, (camera, name) in enumerate(zip(cameras, names or names_for(cameras), strict=True)):
        pose = np.linalg.inv(camera.world_from_camera)
        x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
        image_lines.append([image_ids[i], w, x, y, z, *pose[:3, 3], camera_ids[i], name])
        image_lines.append([value for point_id in seen[i] for value in (1.5, 2.5, point_id)])
    by_id = sorted(dict(zip(camera_ids, cameras, strict=True)).items())
    folder.mkdir(parents=True, exist_ok=True)
    for stem, things, count, lines in (
        ("cameras", "cameras", len(by_id), [[key, *colmap_camera(camera)] for key, camera in by_id]),
        ("images", "images", len(cameras), image_lines),
        ("points3D", "points", len(points), point_lines),
    ):
        body = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        (folder / f"{stem}.txt").write_text(f"# Number of {things}: {count}\n{body}", encoding="utf-8")


def to_binary(folder, keep_text=False):
    import_pycolmap().Reconstruction(folder).write_binary(folder)
    if not keep_text:
        for path in folder.glob("*.txt"):
            path.unlink()


def write_colmap_text(root, cameras, names=None, **model):
    write_photos(root / "images", cameras, names)
    write_model(root / "sparse" / "0", cameras, names, **model)


def write_colmap_binary(root, cameras, names=None, **model):
    write_colmap_text(root, cameras, names, **model)
    to_binary(root / "sparse" / "0")


def opengl(camera):
    right, down, forward, position = camera.world_from_camera.T
    return np.column_stack([right, -down, -forward, position]).tolist()


def json_intrinsics(camera):
    keys = {"pinhole": "", "opencv": "k1 k2 p1 p2 k3 k4 k5 k6", "fisheye": "k1 k2 k3 k4"}[camera.lens.kind]
    model, *values = colmap_camera(camera)
    names = ["w", "h", "fl_x", "fl_y", "cx", "cy", *keys.split()]
    return {"camera_model": model, **dict(zip(names, values, strict=True))}


def write_transforms(root, cameras, names=None):
    write_photos(root / "images", cameras, names)
    frames = [
        {"file_path": f"images/{name}", "transform_matrix": opengl(camera), **json_intrinsics(camera)}
        for camera, name in zip(cameras, names or names_for(cameras), strict=True)
    ]
    (root / "transforms.json").write_text(json.dumps({"frames": frames}))


def write_blender(root, cameras, split="train"):
    write_photos(root / split, cameras)
    frames = [
        {"file_path": f"./{split}/{os.path.splitext(name)[0]}", "transform_matrix": opengl(camera)}
        for camera, name in zip(cameras, names_for(cameras), strict=True)
    ]
    angle = 2 * np.arctan(cameras[0].width / 2 / cameras[0].fx)
    (root / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": angle, "frames": frames}))


def write_llff(root, cameras, bounds=(2.0, 6.0)):
    write_photos(root / "images", cameras)
    rows = []
    for camera in cameras:
        right, down, forward, position = camera.world_from_camera[:3].T
        matrix = np.column_stack([down, right, -forward, position, [camera.height, camera.width, camera.fx]])
        rows.append([*matrix.ravel(), *bounds])
    np.save(root / "poses_bounds.npy", np.array(rows))


def write_nsvf(root, cameras, names=None):
    write_photos(root / "rgb", cameras, names)
    (root / "pose").mkdir()
    for camera, name in zip(cameras, names or names_for(cameras), strict=True):
        np.savetxt((root / "pose" / name).with_suffix(".txt"), camera.world_from_camera)
    first = cameras[0]
    np.savetxt(root / "intrinsics.txt", [[first.fx, 0, first.cx], [0, first.fy, first.cy], [0, 0, 1]])


WRITERS = {
    "colmap text": write_colmap_text,
    "colmap binary": write_colmap_binary,
    "transforms": write_transforms,
    "blender": write_blender,
    "llff": write_llff,
    "nsvf": write_nsvf,
}


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def ply_bytes(columns, encoding="binary_little_endian"):
    """`columns` maps each property's name to an array of the type to store."""
    kinds = {"float32": "float", "float64": "double", "uint8": "uchar", "uint16": "ushort"}
    count = len(next(iter(columns.values())))
    properties = "".join(f"property {kinds[values.dtype.name]} {name}\n" for name, values in columns.items())
    header = f"ply\nformat {encoding} 1.0\ncomment a test\nelement vertex {count}\n{properties}end_header\n"
    order = ">" if "big" in encoding else "<"
    rows = np.rec.fromarrays([values.astype(values.dtype.newbyteorder(order)) for values in columns.values()])
    if encoding == "ascii":
        return (header + "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist())).encode()
    return header.encode() + rows.tobytes()


def xyz(points, dtype=np.float64):
    return dict(zip("xyz", np.asarray(points, dtype).T, strict=True))
