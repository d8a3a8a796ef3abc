import os
import shutil
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from recon.errors import InputError
from tests.data import captures
from tests.data.captures import CLOUD, assert_cameras, import_pycolmap, load, number, ring

both = pytest.mark.parametrize("write", [captures.write_colmap_text, captures.write_colmap_binary])


@both
def test_ids_join_two_cameras_of_different_sizes(tmp_path, write):
    cameras = [ring(3)[0], ring(3, width=20, height=30)[1], ring(3)[2]]
    write(tmp_path, cameras, image_ids=[7, 2, 40], camera_ids=[9, 5, 9])
    assert_cameras(load(tmp_path), cameras)
    halved = load(tmp_path, downscale=2)
    assert [view.photo().pixels.shape[:2] for view in halved.train] == [(6, 8), (15, 10), (6, 8)]
    assert_cameras(halved, [camera.resized(camera.width // 2, camera.height // 2) for camera in cameras])


@pytest.mark.parametrize("binary", [False, True])
def test_awkward_names_are_found(tmp_path, binary):
    on_disk = ["my photo [1] (2).jpg", unicodedata.normalize("NFD", "café.png"), "left/a.png", "b.jpg"]
    listed = ["my photo [1] (2).jpg", "café.png", "Left\\a.png", "b.JPG"]
    model = tmp_path / "sparse"
    captures.write_photos(tmp_path / "images", ring(), on_disk)
    captures.write_model(model, ring(), None if binary else listed)
    if binary:
        captures.to_binary(model)
        content = (model / "images.bin").read_bytes()
        for plain, name in zip(captures.names_for(listed), listed, strict=True):
            content = content.replace(plain.encode(), name.encode())
        (model / "images.bin").write_bytes(content)
    scene = load(tmp_path)
    assert {view.name for view in scene.train} == {name[:-4] for name in on_disk}
    assert_cameras(scene, ring())


@pytest.mark.parametrize("points_line", ["\n", ""])
@pytest.mark.parametrize("points", ["kept", "empty", "absent"])
def test_text_without_2d_points_or_without_points(tmp_path, points_line, points):
    captures.write_colmap_text(tmp_path, ring())
    model = tmp_path / "sparse" / "0"
    poses = (model / "images.txt").read_text().splitlines(keepends=True)[1::2]
    (model / "images.txt").write_text(points_line.join(poses))
    if points != "kept":
        (model / "points3D.txt").write_text("")
    if points == "absent":
        (model / "points3D.txt").unlink()
    scene = load(tmp_path)
    assert len(scene.train) == 4
    assert_cameras(scene, ring())
    assert len(scene.points) == len(CLOUD) if points == "kept" else scene.points is None


@pytest.mark.parametrize("place", ["sparse", "sparse/0", "sparse/3", "colmap/sparse/0", "."])
def test_the_model_is_found_from_the_root_and_from_its_own_folder(tmp_path, place):
    captures.write_photos(tmp_path / "images", ring())
    captures.write_model(tmp_path / place, ring())
    assert len(load(tmp_path).train) == len(load(tmp_path / place).train) == 4


def test_the_largest_model_wins_binary_first_and_the_log_says_so(tmp_path):
    captures.write_colmap_binary(tmp_path, ring(2))
    captures.write_photos(tmp_path / "images", ring())
    larger = tmp_path / "sparse" / "1"
    captures.write_model(larger, ring())
    captures.to_binary(larger)
    captures.write_model(larger, ring(radius=9))
    scene = load(tmp_path)
    assert len(scene.train) == 4
    assert_cameras(scene, ring())
    assert f"Poses: {larger / 'images.bin'}" in scene.describe()
    assert any("largest" in line and "sparse/0 (2)" in line for line in scene.describe())


def test_a_binary_model_from_before_rigs(tmp_path):
    captures.write_colmap_binary(tmp_path, ring())
    for name in ("rigs.bin", "frames.bin"):
        (tmp_path / "sparse" / "0" / name).unlink()
    assert_cameras(load(tmp_path), ring())


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("stale", [False, True])
def test_rigs_and_frames_give_the_poses(tmp_path, caplog, binary, stale):
    captures.write_colmap_text(tmp_path, ring(2, radius=5 if stale else 4))
    model = tmp_path / "sparse" / "0"
    pycolmap = import_pycolmap()
    first, second = (pycolmap.Rigid3d(camera.camera_from_world[:3]) for camera in ring(2))

    def words(pose):
        return " ".join(map(str, [*np.roll(pose.rotation.quat, 1), *pose.translation]))

    (model / "rigs.txt").write_text(f"1 2 CAMERA 1 CAMERA 2 1 {words(second * first.inverse())}\n")
    (model / "frames.txt").write_text(f"1 1 {words(first)} 2 CAMERA 1 1 CAMERA 2 2\n")
    if binary:
        captures.to_binary(model)
    assert_cameras(load(tmp_path), ring(2))
    assert ("2 poses" in caplog.text) == (stale and not binary)
    if not binary:
        (model / "frames.txt").write_text(f"1 1 {words(first)} 1 CAMERA 1 1\n")
        with pytest.raises(InputError, match=r"images\.txt and frames\.txt do not belong together"):
            load(tmp_path)


@both
def test_points_keep_their_colours_tracks_and_errors(tmp_path, write):
    write(tmp_path, ring(), points=CLOUD[:2], tracks=[[0, 1, 3], [1, 2]])
    points = load(tmp_path).points
    assert points.colors[1].tolist() == pytest.approx([1, 0.2, 0])
    assert points.track_length.tolist() == [3, 2]
    assert points.error.tolist() == [0.25, 0.5]


@both
def test_depth_ranges_come_from_the_points_that_each_view_observes(tmp_path, write):
    cameras = ring(radius=4)
    along = [cameras[0].position * (1 - depth / 4) for depth in np.linspace(3, 5, 101)]
    write(tmp_path, cameras, points=[*along, cameras[0].position * -9], tracks=[[0, 1]] * 101 + [[1, 3]])
    scene = load(tmp_path)
    assert scene.train[0].depth_range == pytest.approx((3.02 / 4, 4.98 / 4))
    assert scene.train[2].depth_range is None
    assert load(tmp_path, max_train_views=2).train[0].depth_range is None  # views 0 and 2 share no point


def test_fewer_views_keep_only_the_points_that_two_of_them_see(tmp_path):
    tracks = [[0, 1, 2, 3, 4, 5], [0, 1, 3], [2, 4, 5], [1, 3, 5]]
    captures.write_colmap_text(tmp_path, ring(6), points=CLOUD[:4], tracks=tracks)
    scene = load(tmp_path, max_train_views=3)
    assert list(map(number, scene.train)) == [0, 2, 4]
    np.testing.assert_allclose(scene.transform.to_input(scene.points.positions), CLOUD[[0, 2]], atol=1e-6)
    assert scene.points.track_length.tolist() == [3, 2]


def test_photos_converted_to_another_type(tmp_path):
    captures.write_photos(tmp_path / "images", ring())
    captures.write_model(tmp_path / "sparse", ring(), [f"{i:02d}.JPG" for i in range(4)])
    assert_cameras(load(tmp_path), ring())


def test_a_name_that_climbs_out_gives_a_view_name_that_does_not(tmp_path):
    captures.write_colmap_text(tmp_path / "scene", ring(3), ["a.png", "../../b.png", "a.jpg"])
    assert {view.name for view in load(tmp_path / "scene").train} == {
        "b",
        "scene/images/a.png",
        "scene/images/a.jpg",
    }


def test_an_unsupported_camera_model_names_the_cure(tmp_path):
    captures.write_colmap_text(tmp_path, ring(1))
    (tmp_path / "sparse" / "0" / "cameras.txt").write_text("1 FOV 16 12 20 20 8 6 0.9\n")
    with pytest.raises(InputError, match=r"cameras\.txt, line 1.*FOV.*image_undistorter"):
        load(tmp_path)


@both
def test_a_model_that_lacks_files_is_not_taken_for_unposed_photos(tmp_path, write):
    write(tmp_path, ring())
    for stem in ("cameras", "points3D"):
        next(tmp_path.rglob(f"{stem}.*")).unlink()
        with pytest.raises(InputError, match=r"cameras\.(bin|txt) does not exist"):
            load(tmp_path)


def test_files_from_two_models(tmp_path):
    captures.write_colmap_binary(tmp_path / "a", ring(3))
    captures.write_colmap_binary(tmp_path / "b", ring(5))
    shutil.copy(tmp_path / "b/sparse/0/points3D.bin", tmp_path / "a/sparse/0")
    with pytest.raises(InputError, match=r"points3D\.bin.*do not belong together"):
        load(tmp_path / "a")


def test_tracks_that_are_absent_repeated_or_on_a_nan_point(tmp_path, caplog):
    captures.write_colmap_text(tmp_path, ring())
    path = tmp_path / "sparse" / "0" / "points3D.txt"
    path.write_text("1 nan 0 0 9 9 9 1 1 0 2 0 3 0\n2 0 0 0 9 9 9 -1 1 1 1 2 3 1\n3 0 0 1 9 9 9 0.5 2 1\n")
    points = load(tmp_path).points
    assert (points.track_length.tolist(), points.error.tolist()) == ([2, 1], [0.5, 0.5])
    assert "1 of 3 points" in caplog.text
    assert len(load(tmp_path, max_train_views=2).points) == 1
    path.write_text("1 0 0 0 9 9 9 -1\n")
    points = load(tmp_path).points
    assert len(points) == 1 and points.track_length is points.error is None
    assert load(tmp_path, max_train_views=2).points is None  # other photos may have given them


def test_a_last_line_that_may_be_cut_short_loads_with_a_warning(tmp_path, caplog):
    captures.write_colmap_text(tmp_path, ring())
    path = tmp_path / "sparse" / "0" / "cameras.txt"
    path.write_text(path.read_text().rstrip())
    assert_cameras(load(tmp_path), ring())
    assert "cameras.txt, line 5 has no line break" in caplog.text


@pytest.mark.parametrize("other", ["images_2", "input"])
def test_a_deleted_photo_is_not_taken_from_another_folder(tmp_path, caplog, other):
    captures.write_colmap_text(tmp_path, ring(9))
    captures.write_photos(tmp_path / other, ring(9), captures.names_for(ring(9))[::-1])
    (tmp_path / "images" / "04.png").unlink()
    assert list(map(number, load(tmp_path).train)) == [0, 1, 2, 3, 5, 6, 7, 8]
    assert "1 of 9" in caplog.text


@pytest.mark.parametrize(
    ("model", "photos", "others"),
    [
        ("dense/sparse", "dense/images", "images"),
        ("dense/0/sparse", "dense/0/images", "images"),
        ("distorted/sparse/0", "input", "images"),
        ("sparse/0", "images", "input"),
        ("sparse/0", "input", "."),
        ("colmap/sparse/0", "colmap/images", "images"),
    ],
)
def test_a_model_is_paired_with_the_photos_that_it_was_made_for(tmp_path, model, photos, others):
    captures.write_model(tmp_path / model, ring())
    captures.write_photos(tmp_path / photos, ring())
    captures.write_photos(tmp_path / others, ring(), captures.names_for(ring())[::-1])
    for path in (tmp_path, tmp_path / model):
        assert_cameras(load(path), ring())


def test_an_undistorted_model_is_not_paired_with_the_originals(tmp_path):
    captures.write_model(tmp_path / "sparse" / "0", ring(radius=9))
    captures.write_model(tmp_path / "distorted" / "sparse" / "0", ring())
    captures.write_photos(tmp_path / "input", ring())
    assert_cameras(load(tmp_path), ring())


@both
def test_points_from_a_ply_in_the_model(tmp_path, write):
    write(tmp_path, ring())
    next(tmp_path.rglob("points3D.*")).unlink()
    (tmp_path / "sparse/0/points3D.ply").write_bytes(captures.ply_bytes(captures.xyz(CLOUD)))
    assert len(load(tmp_path).points) == len(CLOUD)


@both
def test_an_incomplete_model_offers_to_estimate_poses(tmp_path, caplog, write):
    write(tmp_path, ring(3))
    captures.write_photos(tmp_path / "images", ring(8))
    load(tmp_path)
    assert "only 3 of the 8 photos" in caplog.text and "scene.format to `photos`" in caplog.text
    next(tmp_path.rglob("cameras.*")).unlink()
    with pytest.raises(InputError, match=r"does not exist.*scene\.format to `photos`"):
        load(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have only Unicode names")
def test_names_that_are_not_utf_8(tmp_path):
    captures.write_colmap_binary(tmp_path / "a", ring())
    root = (tmp_path / "a").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    (root / "images" / "00.png").rename(root / "images" / os.fsdecode(b"0\xe9.png"))
    images = root / "sparse/0/images.bin"
    images.write_bytes(images.read_bytes().replace(b"00.png", b"0\xe9.png"))
    scene = load(root)
    assert len(scene.train) == 4 and b"caf\\udce9" in "".join(scene.describe()).encode()


def test_loading_keeps_pycolmap_and_its_openmp_out_of_the_process(tmp_path):
    captures.write_colmap_binary(tmp_path, ring())
    code = "import sys, recon; recon.load_scene(recon.SceneSettings(path=sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert "torch" in modules and "pycolmap" not in modules


def test_a_lens_that_pycolmap_4_0_lacks_is_unsupported_and_not_damage(tmp_path):
    captures.write_colmap_binary(tmp_path, ring())
    cameras = tmp_path / "sparse/0/cameras.bin"
    content = bytearray(cameras.read_bytes())
    content[12] = 16  # after the count and the first camera's id
    cameras.write_bytes(content)
    with pytest.raises(InputError, match=r"is not one of .*image_undistorter"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("undistorted", "originals", "views"),
    [(2, (2, 9), 9), (8, (8, 9), 9), (2, (9,), 9), (8, (9,), 8), (9, (2, 9), 9)],
)
def test_a_smaller_model_was_undistorted(tmp_path, undistorted, originals, views):
    """Unless a few photos were merely removed from it."""
    captures.write_colmap_text(tmp_path, ring(9)[:undistorted])
    captures.write_photos(tmp_path / "input", ring(9))
    for i, count in enumerate(originals):
        captures.write_model(tmp_path / f"distorted/sparse/{i}", ring(9)[:count])
    scene = load(tmp_path)
    assert (len(scene.train), scene.train[0].file.parent.name) == (
        views,
        "input" if views > undistorted else "images",
    )
    assert len(load(tmp_path / "sparse/0").train) == undistorted


def test_a_smaller_model_was_converted_to_transforms(tmp_path):
    captures.write_photos(tmp_path / "images", ring(9))
    captures.write_transforms(tmp_path, ring(9)[:2])
    captures.write_model(tmp_path / "colmap/sparse/1", ring(9))
    assert len(load(tmp_path).train) == 2  # the user's own choice of frames
    captures.write_model(tmp_path / "colmap/sparse/0", ring(9)[:2])
    assert len(load(tmp_path).train) == 9 and len(load(tmp_path, format="transforms").train) == 2
