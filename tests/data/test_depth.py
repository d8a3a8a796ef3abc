import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from recon.data import Camera, Similarity, load_scene
from recon.data.settings import SceneSettings
from recon.errors import InputError
from tests.data import captures, room
from tests.data.captures import assert_cameras, edit_json, load, number, save

CAMERAS = [
    Camera.look_at((4 * np.cos(a), 4 * np.sin(a), 2 + i % 2), (0, 0, 0.2 * i), (0, 0, 1), 80, 60, 40)
    for i, a in enumerate(np.linspace(0.3, 1.3, 5))
]
NAMES = [f"{i:02d}" for i in range(len(CAMERAS))]


def true_depth(camera):
    """Of the inside corner of a room, at half the photo's size."""
    origins, directions = (values.numpy() for values in camera.resized(40, 30).rays())
    return np.where(directions < 0, -origins / np.minimum(directions, -1e-9), np.inf).min(-1)


def millimetres(depth):
    return np.round(depth * 1000).astype(np.uint16)


def write_exr(path, **channels):
    exr = pytest.importorskip("OpenEXR")
    exr.File({}, {name: np.ascontiguousarray(plane) for name, plane in channels.items()}).write(str(path))


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".exr":
        write_exr(path, R=values)
    elif path.suffix == ".bin":
        path.write_bytes(f"{values.shape[1]}&{values.shape[0]}&1&".encode() + values.astype("<f4").tobytes())
    elif path.suffix in (".depth", ".conf"):
        path.write_bytes(pytest.importorskip("lzfse").compress(values.tobytes()))
    else:
        save(path, np.ascontiguousarray(values))


def write_maps(folder, form="{}.png", encode=millimetres, cameras=CAMERAS):
    for name, camera in zip(NAMES, cameras, strict=True):
        write(folder / form.format(name), encode(true_depth(camera)))


def write_nerfstudio(root, form="{}.png", encode=millimetres, cameras=CAMERAS, key="depth_file_path", **top):
    def name_depth(document):
        document.update(top)
        for name, frame in zip(NAMES, document["frames"], strict=True):
            frame[key] = f"lidar/{form.format(name)}"

    captures.write_transforms(root, CAMERAS)
    edit_json(root / "transforms.json", name_depth)
    write_maps(root / "lidar", form, encode, cameras)


def assert_true_depth(scene):
    for view in scene.train + scene.test:
        depth, expected = view.depth(), true_depth(CAMERAS[number(view)]) * scene.transform.scale
        assert (depth.kind, depth.sparse, depth.values.dtype) == ("metric", False, torch.float32)
        np.testing.assert_allclose(depth.values, expected, rtol=1e-3)
        assert view.depth_range == pytest.approx(np.percentile(expected, [1, 99]), rel=0.02)


@pytest.mark.parametrize(
    ("form", "encode", "keys"),
    [
        ("{}.png", millimetres, {}),
        ("{}.npy", millimetres, {}),
        ("{}.npy", lambda depth: depth[..., None] * 1000, {}),
        ("{}.npy", lambda depth: depth[None].astype(">f8"), {}),
        ("{}.exr", np.float32, {}),
        ("{}.exr", np.float16, {}),
        ("{}.tiff", np.float32, {}),
        ("{}.png", lambda depth: millimetres(depth * 5), {"key": "depth_path", "integer_depth_scale": 2e-4}),
    ],
)
def test_each_way_to_store_metric_depth(tmp_path, caplog, form, encode, keys):
    write_nerfstudio(tmp_path, form, encode, **keys)
    assert_true_depth(load(tmp_path, test_every=3, downscale=4))
    assert not caplog.text


def test_blenders_depth_pass_among_other_channels(tmp_path):
    write_nerfstudio(tmp_path, "{}.exr", np.float32)
    depth = true_depth(CAMERAS[0])
    write_exr(
        tmp_path / "lidar/00.exr", **{"Layer.Normal.Z": depth * 0, "Layer.Depth.Z": depth, "R": depth * 2}
    )
    assert_true_depth(load(tmp_path))


@pytest.mark.parametrize(
    ("form", "encode", "holes"),
    [("{}.png", millimetres, [0, 65535]), ("{}.npy", np.float32, [0, -1, np.nan, np.inf, 1e10, 65504])],
)
def test_holes_are_zero(tmp_path, form, encode, holes):
    write_nerfstudio(tmp_path, form, encode)
    values = encode(true_depth(CAMERAS[0]))
    values[3, : len(holes)] = holes
    write(tmp_path / "lidar" / form.format("00"), values)
    unknown = (load(tmp_path).train[0].depth().values == 0).nonzero().tolist()
    assert unknown == [[3, column] for column in range(len(holes))]


@pytest.mark.parametrize("form", ["{}.png", "{}.png.png", "{}_depth.PNG"])
def test_a_folder_of_maps_is_found_named_or_left_unused(tmp_path, form):
    captures.write_transforms(tmp_path, CAMERAS)
    write_maps(tmp_path / "depth", form)
    assert_true_depth(load(tmp_path))
    scene = load(tmp_path, depth_kind="unused")
    assert scene.points is None and not any(view.depth or view.depth_range for view in scene.train)
    assert_true_depth(load(tmp_path, depth=(tmp_path / "depth").rename(tmp_path / "other")))


def test_a_photo_without_its_map(tmp_path, caplog):
    write_nerfstudio(tmp_path)
    (tmp_path / "lidar/01.png").unlink()
    assert [view.depth is not None for view in load(tmp_path).train] == [True, False, True, True, True]
    assert "1 training photos have no depth map: 01.png" in caplog.text


@pytest.mark.parametrize("kind", ["relative", "inverse"])
def test_a_networks_depth_keeps_its_order_and_gives_no_points(tmp_path, kind):
    write_nerfstudio(tmp_path, "{}.npy", lambda depth: 3 * depth - 11.111)
    scene = load(tmp_path, depth_kind=kind)
    depth, expected = scene.train[0].depth(), true_depth(CAMERAS[0])
    assert depth.kind == kind and scene.points is None and scene.train[0].depth_range is None
    assert depth.values.min() > 0
    assert np.corrcoef(depth.values.ravel(), expected.ravel())[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1)])
def test_an_upright_map_is_laid_as_its_sideways_photo(tmp_path, orientation, turns):
    write_nerfstudio(tmp_path, encode=lambda depth: np.rot90(millimetres(depth), turns))
    with pytest.raises(InputError, match=r"00\.png is 30 × 40.*80 × 60.*swapped"):
        load(tmp_path, depth_unit=0.001)
    exif = Image.Exif()
    exif[0x0112] = orientation
    for path in (tmp_path / "images").iterdir():
        save(path, np.array(Image.open(path)), exif=exif)
    assert_true_depth(load(tmp_path))


def test_points_lie_on_the_surface_and_come_from_the_training_views_alone(tmp_path):
    write_nerfstudio(tmp_path)
    for settings, photos in ({"test_every": 4}, {1, 2, 3}), ({"test_every": 4, "max_train_views": 2}, {1, 2}):
        scene = load(tmp_path, **settings)
        assert len(scene.points) == 40 * 30 * len(photos)
        assert scene.transform.to_input(scene.points.positions).amin(1).abs().max() < 1e-3
        assert set((scene.points.colors[:, 0] * 25.5).round().int().sub(1).tolist()) == photos


def test_masked_and_doubtful_pixels_give_no_points_and_given_points_stay(tmp_path):
    write_nerfstudio(tmp_path)
    for name in NAMES:
        save(tmp_path / "masks" / f"{name}.png", np.indices((60, 80))[1] >= 40)
        save(tmp_path / "confidence" / f"{name}.png", (np.indices((15, 20))[0] // 5).astype(np.uint8))
    assert len(load(tmp_path).points) == 20 * 20 * 5
    (tmp_path / "a.ply").write_bytes(captures.ply_bytes(captures.xyz(captures.CLOUD)))
    assert len(load(tmp_path, points=tmp_path / "a.ply").points) == len(captures.CLOUD)


def test_depth_follows_the_frame_of_a_run(tmp_path):
    write_nerfstudio(tmp_path)
    scene = load_scene(SceneSettings(path=tmp_path), Similarity((1, 2, 3), 7))
    assert scene.transform.scale == 7
    assert_true_depth(scene)


@pytest.mark.parametrize("unit", [0.01, 2e-4, 0.0014])
def test_a_wrong_unit_is_named_with_the_right_one(tmp_path, caplog, unit):
    write_nerfstudio(tmp_path, encode=lambda depth: np.round(depth / unit).astype(np.uint16))
    scene = load(tmp_path)
    assert scene.points is None and scene.train[0].depth is None and "another unit" in caplog.text
    with pytest.raises(InputError, match="another unit") as refusal:
        load(tmp_path, depth_unit=1)
    advised = float(str(refusal.value).split("scene.depth_unit to about ")[1].split(";")[0])
    assert advised == pytest.approx(unit, rel=0.01)
    assert load(tmp_path, depth_unit=advised).train[0].depth


@pytest.mark.parametrize(
    ("maps", "cause"),
    [
        ({"cameras": CAMERAS[1:] + CAMERAS[:1]}, "other photos: each fits the photo after"),
        ({"cameras": CAMERAS[-1:] + CAMERAS[:-1]}, "other photos: each fits the photo before"),
        ({"cameras": [CAMERAS[i] for i in (3, 4, 0, 2, 1)]}, "other photos"),
        ({"form": "frame_{}.png"}, "other photos.*00.png, .npy or .exr"),
        ({"encode": lambda depth: millimetres(depth[:, :30])}, "30 × 30.*another photo's, or a crop"),
        ({"encode": lambda depth: (depth * 30).astype(np.uint8)}, "8 bits.*scene.depth_kind"),
        ({"encode": lambda depth: (depth[..., None] * [9, 20, 30]).astype(np.uint8)}, "in colour"),
    ],
)
def test_maps_that_are_not_these_photos_depth(tmp_path, maps, cause):
    captures.write_transforms(tmp_path, CAMERAS)
    write_maps(tmp_path / "maps", **maps)
    with pytest.raises(InputError, match=cause):
        load(tmp_path, depth=tmp_path / "maps")


@pytest.mark.parametrize("suffix", ["tiff", "npy", "exr", "bin", "depth"])
def test_a_truncated_map_is_named(tmp_path, suffix):
    write_nerfstudio(tmp_path, "{}." + suffix, np.float32)
    path = tmp_path / f"lidar/02.{suffix}"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=rf"02\.{suffix} is (damaged|cut short)"):
        load(tmp_path, depth_unit=1)


def test_exr_without_its_extra_names_the_install_command(tmp_path, monkeypatch, caplog):
    write_nerfstudio(tmp_path, "{}.exr", np.float32)
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    assert load(tmp_path).train[0].depth is None and "pip install '.[depth]'" in caplog.text


def test_colmaps_dense_workspace(tmp_path):
    captures.write_colmap_text(tmp_path, CAMERAS)
    dense = shutil.copytree(tmp_path, tmp_path / "dense", ignore=shutil.ignore_patterns("dense"))
    write_maps(dense / "stereo/depth_maps", "{}.png.photometric.bin", lambda depth: depth * 2)
    write_maps(dense / "stereo/depth_maps", "{}.png.geometric.bin", np.float32)
    assert_true_depth(load(dense))
    assert any("dense has depth maps" in line for line in load(tmp_path).describe())


def test_a_models_own_points_are_sparse_depth_for_the_training_views(tmp_path):
    first = CAMERAS[1]
    ray = first.rays()[1][20, 30].double().numpy()
    points = [first.position + 4 * ray, first.position + 3 * ray, [0.3, 0, 0.5], [0, 0.4, 0]]
    captures.write_colmap_text(tmp_path, CAMERAS, points=points, tracks=[[0, 1, 2], [1, 3], [0, 1], [2, 3]])
    scene = load(tmp_path, test_every=5)
    depth = scene.train[0].depth()
    assert (depth.sparse, depth.kind, depth.values.shape) == (True, "metric", (60, 80))
    assert depth.values.count_nonzero() == 2 and depth.values[20, 30] == pytest.approx(
        3 * scene.transform.scale
    )
    assert scene.test[0].depth is None and scene.train[3].depth is None
    assert load(tmp_path, test_every=5, max_train_views=2).train[0].depth().values.count_nonzero() == 1
    assert load(tmp_path, depth_kind="unused").train[1].depth is None


def test_polycams_raw_export(tmp_path):
    keyframes = tmp_path / "keyframes"
    (tmp_path / "polycam.mp4").write_bytes(b"a preview")
    save(tmp_path / "thumbnail.jpg", Image.new("RGB", (8, 8)))
    write_maps(keyframes / "depth")
    write_maps(keyframes / "confidence", encode=lambda depth: np.resize(np.uint8([0, 127, 255]), depth.shape))
    for prefix in ("", "corrected_"):
        captures.write_photos(keyframes / f"{prefix}images", CAMERAS, [f"{name}.jpg" for name in NAMES])
        (keyframes / f"{prefix}cameras").mkdir()
        for name, camera in zip(NAMES, CAMERAS, strict=True):
            values = dict(zip(("width", "height", "fx", "fy", "cx", "cy"), camera.intrinsics, strict=False))
            values |= {f"t_{i}{j}": captures.opengl(camera)[i][j] for i in range(3) for j in range(4)}
            (keyframes / f"{prefix}cameras" / f"{name}.json").write_text(json.dumps(values))
        scene = load(tmp_path)
        assert scene.format == "polycam" and len(scene.train) == 5
        assert_cameras(scene, CAMERAS)
        assert_true_depth(scene)
        assert (scene.train[0].photo().ignore is None) == (not prefix)
    assert (~scene.train[0].photo().ignore).sum() == 78 * 58
    assert scene.train[0].depth().confidence[0, :3].tolist() == pytest.approx([0, 0.5, 1], abs=0.01)


@pytest.mark.parametrize(
    ("metadata", "photos", "depth"),
    [("metadata.json", "rgb", "depth/{}.exr"), ("metadata", "rgbd", "rgbd/{}.depth")],
)
def test_record3ds_exports(tmp_path, metadata, photos, depth):
    captures.write_photos(tmp_path / photos, CAMERAS, [f"{i}.jpg" for i in range(5)])
    poses = [np.array(captures.opengl(camera)) for camera in CAMERAS]
    rows = [[*Rotation.from_matrix(pose[:3, :3]).as_quat(), *pose[:3, 3]] for pose in poses]
    document = {"w": 80, "h": 60, "K": [CAMERAS[0].fx, 0, 0, 0, CAMERAS[0].fy, 0, 40, 30, 1], "poses": rows}
    if photos == "rgbd":
        document |= {"K": [1] * 9, "perFrameIntrinsicCoeffs": [camera.intrinsics[2:6] for camera in CAMERAS]}
        write(tmp_path / "rgbd/0.conf", np.resize(np.uint8([0, 1, 2]), (30, 40)))
    (tmp_path / metadata).write_text(json.dumps(document))
    for i, camera in enumerate(CAMERAS):
        write(tmp_path / depth.format(i), true_depth(camera))
    (tmp_path / photos / "2.jpg").unlink()
    scene = load(tmp_path)
    assert scene.format == "record3d" and len(scene.train) == 4
    assert_cameras(scene, CAMERAS)
    assert_true_depth(scene)
    assert photos == "rgb" or scene.train[0].depth().confidence[0, :3].tolist() == [0, 0.5, 1]
    (tmp_path / "a.r3d").touch()
    with pytest.raises(InputError, match="Unzip"):
        load(tmp_path / "a.r3d")


def unit_range(values):
    return (values - values.min()) / np.ptp(values) + 0.01


@pytest.mark.parametrize(
    ("depth", "cause"),
    [
        (lambda i, z: 1 / z, "hold disparity"),
        (lambda i, z: unit_range(1 / z), "`inverse`"),
        (lambda i, z: np.uint16(60_000 * unit_range(1 / z)), "`inverse`"),
        (lambda i, z: unit_range(z), "`relative`"),
        (lambda i, z: z * np.nan, "only zeros, NaN"),
        (lambda i, z: z * (1000 if i == 7 else 1), r"mixed units: .*07\.npy"),
        (lambda i, z: z * (3.28 if i > 8 else 1), "mixed units"),
    ],
)
def test_maps_that_disagree_with_the_scene_are_not_metric(tmp_path, caplog, depth, cause):
    room.write(tmp_path, room.orbit(16), points=False, depth=depth)
    scene = load(tmp_path)
    assert scene.points is None and not any(view.depth or view.depth_range for view in scene.train)
    assert re.search(f"without depth maps.*{cause}", caplog.text)


@pytest.mark.parametrize("count", [5, 16])
def test_a_blank_map_is_left_out_and_true_ones_stay(tmp_path, caplog, count):
    room.write(tmp_path, room.orbit(count), depth=lambda i, z: 1000 * z if i else z * np.nan)
    assert [bool(view.depth) for view in load(tmp_path).train] == [False] + [True] * (count - 1)
    assert "hold no depth, and are left out: 00.png" in caplog.text


def test_only_the_photos_tell_the_unit_of_a_flat_wall(tmp_path):
    cameras = [Camera.look_at((x, 3, 2), (x, 6, 2), (0, 0, 1), 48, 36, 50) for x in np.linspace(-3, 2, 8)]
    for factor in (1, 4):
        room.write(tmp_path, cameras, depth=lambda i, z, factor=factor: factor * z)
        assert bool(load(tmp_path).train[0].depth) == (factor == 1)


def test_views_that_do_not_overlap_need_their_unit_given(tmp_path):
    spots = np.array([(2, 0, 1), (0, 2, 1), (-2, 0, 1)])
    cameras = [Camera.look_at(spot, spot * (2, 2, 1), (0, 0, 1), 48, 36, 30) for spot in spots]
    room.write(tmp_path, cameras, depth=lambda i, z: z)
    assert not load(tmp_path).train[0].depth and load(tmp_path, depth_unit=1).train[0].depth


def test_the_points_tell_where_the_cameras_hardly_moved(tmp_path):
    cameras = [Camera.look_at((x, 2, 2), (x, 6, 2), (0, 0, 1), 48, 36, 50) for x in (0, 0.03, 0.06)]
    captures.write_colmap_text(tmp_path, cameras, points=room.look(cameras[0])[3][2::4, 2::4].reshape(-1, 3))
    for encode, is_metric in ((np.float32, True), (np.reciprocal, False)):
        for name, camera in zip(NAMES, cameras, strict=False):
            write(tmp_path / f"depth/{name}.npy", encode(room.look(camera)[1]))
        assert load(tmp_path).train[0].depth().sparse != is_metric
