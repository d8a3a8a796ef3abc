import math
import shutil

import numpy as np
import pytest
import torch

from recon.data import Lens
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import assert_cameras, edit_json, load, number, ring

FOCAL = ring()[0].fx


@pytest.fixture
def rewrite(tmp_path):
    """Writes a capture whose frames hold a path and a pose, plus the given keys."""

    def write(top, each=None, path="images/{}.png"):
        captures.write_transforms(tmp_path, ring())
        frames = [
            {
                "file_path": path.format(f"{i:02d}"),
                "transform_matrix": captures.opengl(camera),
                **(each or {}),
            }
            for i, camera in enumerate(ring())
        ]
        edit_json(tmp_path / "transforms.json", lambda document: document.update(top, frames=frames))
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("top", "each"),
    [
        ({"fl_x": FOCAL, "w": 16.0, "h": 12.0}, {}),
        ({"fl_x": str(FOCAL), "k1": None}, {}),
        ({"fl_x": 10 * FOCAL, "fl_y": 10 * FOCAL, "w": 160, "h": 120, "cx": 80, "cy": 60}, {}),
        ({"camera_angle_x": 2 * math.atan(8 / FOCAL)}, {}),
        ({"camera_angle_y": math.radians(40)}, {}),
        ({"y_fov": 40}, {}),
        ({"fl_x": FOCAL, "camera_angle_x": 1.5}, {}),
        ({"fl_x": 99, "fl_y": 99}, {"camera_angle_y": math.radians(40)}),
        ({"camera_angle_x": 1.5, "cx": 1}, {"fl_x": FOCAL, "cx": 8}),
    ],
)
def test_each_way_to_state_intrinsics_gives_the_same_cameras(rewrite, top, each):
    assert_cameras(load(rewrite(top, each)), ring())


@pytest.mark.parametrize(
    "path",
    ["images/{}", "./images/{}.PNG", ".\\images\\{}.png", "{}.png", "C:\\Users\\me\\cup\\images\\{}.png"],
)
def test_each_way_to_state_a_path(rewrite, path):
    scene = load(rewrite({"fl_x": FOCAL}, path=path))
    assert [view.name for view in scene.train] == ["00", "01", "02", "03"]


@pytest.mark.parametrize(
    ("keys", "lens"),
    [
        (
            {"k1": 0.1, "k2": 0.2, "k3": 0.3, "p1": 0.01, "p2": 0.02},
            Lens("opencv", (0.1, 0.2, 0.01, 0.02, 0.3)),
        ),
        ({"distortion_params": [0.1, 0.2, 0.3, 0, 0.01, 0.02]}, Lens("opencv", (0.1, 0.2, 0.01, 0.02, 0.3))),
        ({"is_fisheye": True, "k1": 0.1, "k4": 0.04}, Lens("fisheye", (0.1, 0, 0, 0.04))),
        ({"camera_model": "OPENCV_FISHEYE"}, Lens("fisheye")),
        ({"camera_model": "OPENCV", "k1": 0}, Lens()),
        ({"camera_model": "perspective"}, Lens()),
        ({"camera_model": "Brown-Conrady", "k1": 0.1}, Lens("opencv", (0.1,))),
        ({"camera_model": "rational_polynomial", "k4": 0.1}, Lens("opencv", (0, 0, 0, 0, 0, 0.1))),
        ({"camera_model": "FISHEYE", "k4": 0.1}, Lens("fisheye", (0, 0, 0, 0.1))),
        ({"camera_model": "equidistant"}, Lens("fisheye")),
    ],
)
def test_lenses(rewrite, keys, lens):
    assert load(rewrite({"fl_x": FOCAL, **keys})).train[0].camera.lens == lens


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "no focal length"),
        ({"camera_angle_x": 40}, "radians"),
        ({"fl_x": [1]}, "`fl_x` must be a number"),
        ({"fl_x": -5}, "positive"),
        ({"fl_x": 9, "w": math.inf}, "infinity"),
        ({"fl_x": 9, "camera_model": "OMNIDIRECTIONALSTEREO_L"}, "OMNIDIRECTIONALSTEREO_L"),
        ({"equirectangular": True}, "equal area"),
        (
            {"fl_x": 2400, "w": 4000, "h": 3000, "k1": 0.2, "k2": -0.6, "k3": 0.9, "k4": -0.45},
            "`k4` multiplies",
        ),
    ],
)
def test_wrong_intrinsics_name_the_file_and_cause(rewrite, keys, cause):
    with pytest.raises(InputError, match=rf"transforms\.json, frame images/00\.png: .*{cause}"):
        load(rewrite(keys))


@pytest.mark.parametrize(
    "change", [lambda m: m[:3], lambda m: m.round(3), lambda m: m @ np.diag([0.01, 0.01, 0.01, 1])]
)
def test_short_rounded_and_scaled_matrices(rewrite, change):
    camera = ring(7)[1]
    matrix = change(np.array(captures.opengl(camera))).tolist()
    scene = load(rewrite({"fl_x": FOCAL}, {"transform_matrix": matrix}))
    found = scene.transform.to_input(scene.train[0].camera)
    np.testing.assert_allclose(found.world_from_camera, camera.world_from_camera, atol=1e-3)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros((4, 4)), "singular"),
        (np.diag([1, 1, 0, 1]), "singular"),
        (np.diag([1, 1, -1, 1]), "mirrored"),
        (np.transpose(captures.opengl(ring()[0])), "transposed"),
        (np.eye(3), "shape"),
    ],
)
def test_a_wrong_pose_names_the_frame_and_cause(rewrite, matrix, cause):
    with pytest.raises(InputError, match=rf"transforms\.json, frame images/00\.png: .*{cause}"):
        load(rewrite({"fl_x": FOCAL}, {"transform_matrix": matrix.tolist()}))


def test_nerfstudio_split_points_and_masks(rewrite, tmp_path):
    split = {"train_filenames": ["images/00.png", "./images/01.png"], "test_filenames": ["images/03.PNG"]}
    rewrite({"fl_x": FOCAL, "ply_file_path": "sparse_pc.ply", **split}, {"mask_path": "m/all.png"})
    (tmp_path / "sparse_pc.ply").write_bytes(captures.ply_bytes(captures.xyz(captures.CLOUD)))
    captures.save(tmp_path / "m" / "all.png", ~np.eye(12, 16, dtype=bool))
    captures.write_model(tmp_path / "colmap" / "sparse" / "0", ring(radius=9))
    scene = load(tmp_path / "transforms.json")
    assert (list(map(number, scene.train)), list(map(number, scene.test))) == ([0, 1], [3])
    np.testing.assert_allclose(scene.transform.to_input(scene.points.positions), captures.CLOUD, atol=1e-6)
    assert scene.train[0].photo().ignore.sum() == 12
    assert load(tmp_path).format == "transforms"


def test_blender_keeps_its_own_split_and_leaves_validation_views_out(tmp_path):
    for split, count in (("train", 5), ("val", 3), ("test", 2)):
        captures.write_blender(tmp_path, ring(count), split)
    scene = load(tmp_path, test_every=8)
    assert (len(scene.train), [view.name for view in scene.test]) == (5, ["00", "01"])
    assert_cameras(scene, ring(2), scene.test)


def test_a_test_file_that_repeats_the_training_photos_is_no_split(tmp_path, caplog):
    captures.write_blender(tmp_path, ring())
    shutil.copy(tmp_path / "transforms_train.json", tmp_path / "transforms_test.json")
    scene = load(tmp_path, test_every=8)
    assert (list(map(number, scene.train)), list(map(number, scene.test))) == ([1, 2, 3], [0])
    assert "repeats" in caplog.text


@pytest.mark.parametrize("radial", [(0, 0, 0, 0.02), (-0.1, 0.05, -0.03, 0.02), (0.1, -0.3, 0.4, -0.15)])
@pytest.mark.parametrize("focal", [2400, 3200])
def test_metashapes_k4_multiplies_the_eighth_power(rewrite, radial, focal):
    keys = dict(zip(("k1", "k2", "k3", "k4"), radial, strict=True))
    lens = load(rewrite({"fl_x": focal, "w": 4000, "h": 3000, **keys})).train[0].camera.lens
    radii = np.linspace(0, min(1.0, 2400 / focal), 50)
    landed = lens.distort(torch.from_numpy(np.outer(radii, [0.8, 0.6]))).norm(dim=1)
    expected = radii * (1 + sum(k * radii ** (2 * i) for i, k in enumerate(radial, 1)))
    np.testing.assert_allclose(landed * focal, expected * focal, rtol=0, atol=0.25)


@pytest.mark.parametrize("name", ["points3d.ply", "points3D.ply", "init.ply"])
def test_points_beside_the_file(tmp_path, name):
    captures.write_blender(tmp_path, ring())
    (tmp_path / name).write_bytes(captures.ply_bytes(captures.xyz(captures.CLOUD)))
    assert len(load(tmp_path).points) == len(captures.CLOUD)
    grey = dict.fromkeys(("red", "green", "blue"), np.full(100_000, 127, np.uint8))
    random = np.random.default_rng(0).uniform(-1.3, 1.3, (100_000, 3))
    (tmp_path / name).write_bytes(captures.ply_bytes(captures.xyz(random) | grey))
    assert load(tmp_path).points is None


@pytest.mark.parametrize("has_frames", [True, False])
def test_a_test_file_without_photos_is_no_split(tmp_path, caplog, has_frames):
    captures.write_blender(tmp_path, ring(9))
    captures.write_blender(tmp_path, ring(2), "test")
    shutil.rmtree(tmp_path / "test")
    if not has_frames:
        edit_json(tmp_path / "transforms_test.json", lambda document: document.update(frames=[]))
    assert list(map(number, load(tmp_path, test_every=None).test)) == [0, 8]
    assert "transforms_test.json lists no photo" in caplog.text


def test_opencvs_axes_are_named(tmp_path, caplog):
    def flip(document):
        for frame, camera in zip(document["frames"], ring(), strict=True):
            frame["transform_matrix"] = camera.world_from_camera.tolist()

    captures.write_transforms(tmp_path, ring())
    edit_json(tmp_path / "transforms.json", flip)
    load(tmp_path)
    assert "look away from one spot" in caplog.text
    cloud = np.random.default_rng(0).uniform(-0.5, 0.5, (500, 3))
    (tmp_path / "init.ply").write_bytes(captures.ply_bytes(captures.xyz(cloud)))
    with pytest.raises(InputError, match=r"transforms\.json have none of the 500.*OpenCV's for OpenGL's"):
        load(tmp_path)


def test_inverted_poses_and_points_in_another_frame_are_named(tmp_path, caplog):
    def invert(document):
        for frame in document["frames"]:
            frame["transform_matrix"] = np.linalg.inv(frame["transform_matrix"]).tolist()

    cloud = np.random.default_rng(0).uniform(-0.5, 0.5, (500, 3))
    captures.write_transforms(tmp_path, ring(centre=(40, 10, 90)))
    (tmp_path / "init.ply").write_bytes(captures.ply_bytes(captures.xyz(cloud + np.array([40, 10, 990]))))
    load(tmp_path)
    assert "same coordinates" in caplog.text
    (tmp_path / "init.ply").write_bytes(captures.ply_bytes(captures.xyz(cloud + np.array([40, 10, 90]))))
    edit_json(tmp_path / "transforms.json", invert)
    with pytest.raises(InputError, match="inverted: camera from world"):
        load(tmp_path)
