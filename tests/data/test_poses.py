import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import procrustes

import recon
from recon.cli import main
from recon.data import Camera
from recon.data.camera import Lens
from recon.data.formats import unposed
from recon.data.poses import estimate
from recon.data.poses.footage import find_footage
from recon.data.poses.tags import read_tags
from recon.data.poses.video import equal_stretches
from recon.errors import InputError
from tests.data import captures
from tests.data.captures import load, ring, save


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def photos(tmp_path):
    captures.write_photos(tmp_path / "photos", ring())
    return tmp_path / "photos"


@pytest.fixture
def jobs(monkeypatch):
    """Stands in for COLMAP, whose answer is then `ring()`, and lists the jobs that it was given."""
    given = []

    def answer(job, log_file):
        given.append(job)
        captures.write_model(log_file.parent / "sparse" / "0", ring())
        captures.to_binary(log_file.parent / "sparse" / "0")

    monkeypatch.setattr(estimate, "_run_worker", answer)
    return given


def corner_photo(camera):
    """The inside corner of a room, whose three faces have blotchy textures."""
    textures = gaussian_filter(np.random.default_rng(0).normal(size=(3, 256, 256)), (0, 2, 2))
    origins, directions = (values.numpy() for values in camera.rays())
    distances = np.where(directions < 0, -origins / np.minimum(directions, -1e-9), np.inf)
    face = distances.argmin(-1)
    hits = origins + distances.min(-1)[..., None] * directions
    u, v = (np.take_along_axis(hits, (face[..., None] + k) % 3, -1)[..., 0] * 40 for k in (1, 2))
    return (
        (128 + 400 * map_coordinates(textures, [face, u, v], order=1, mode="mirror"))
        .clip(0, 255)
        .astype("u1")
    )


def arc(count, radius=4.0, size=(280, 210)):
    """Cameras that look into the corner."""
    angles = np.linspace(0.45, 1.1, count)
    positions = np.column_stack([np.cos(angles), np.sin(angles), 0.6 + 0.1 * (-1) ** np.arange(count)])
    return [
        Camera.look_at(radius * spot, (0.3, 0.3, 0.3 + 0.1 * i), (0, 0, 1), *size, 40)
        for i, spot in enumerate(positions)
    ]


def misplacement(scene, cameras):
    return procrustes(
        [camera.position for camera in cameras], [view.camera.position for view in scene.train]
    )[2]


def tagged(lens=None, gps=None):
    exif = Image.Exif()
    exif[0x8769], exif[0x8825] = lens or {}, gps or {}
    return exif


def test_poses_are_recovered_and_a_stray_photo_is_reported(tmp_path, capsys):
    angles = np.linspace(0.45, 1.1, 6)
    positions = np.column_stack([4 * np.cos(angles), 4 * np.sin(angles), 2.5 + 0.4 * (-1) ** np.arange(6)])
    for i, position in enumerate(positions):
        width = 280 if i < 3 else 300  # two cameras
        camera = Camera.look_at(position, (0.3, 0.3, 0.3 + 0.1 * i), (0, 0, 1), width, 210, 40)
        save(tmp_path / "my photos" / f"view {i} é.png", corner_photo(camera))
    save(tmp_path / "my photos" / "lens cap.jpg", Image.new("RGB", (200, 150)))
    before = sorted(os.listdir(tmp_path / "my photos"))

    assert main(["poses", str(tmp_path / "my photos"), "--output", str(tmp_path / "scène 猫")]) == 0
    printed = capsys.readouterr()
    assert "Placed 6 of 7" in printed.out and "lens cap.jpg" in printed.err
    assert sorted(os.listdir(tmp_path / "my photos")) == before
    found = [view.camera.position for view in load(tmp_path / "scène 猫").train]
    assert procrustes(positions, found)[2] < 1e-3
    assert load(tmp_path / "scène 猫").points.colors.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("diagonal_degrees", [120, 170])
def test_a_fisheye_of_unknown_focal_length_is_placed(tmp_path, diagonal_degrees):
    angles, focal = np.linspace(0.45, 1.1, 6), 400 / np.radians(diagonal_degrees)
    positions = np.column_stack([2 * np.cos(angles), 2 * np.sin(angles), 1.3 + 0.2 * (-1) ** np.arange(6)])
    for i, position in enumerate(positions):
        camera = Camera.look_at(position, (0.3, 0.3, 0.3 + 0.1 * i), (0, 0, 1), 320, 240, 40)
        camera = replace(camera, fx=focal, fy=focal, lens=Lens("fisheye", (0, 0, 0, 0)))
        save(tmp_path / "photos" / f"{i}.png", corner_photo(camera))
    assert main(["poses", str(tmp_path / "photos"), "-o", str(tmp_path / "scene"), "--lens", "fisheye"]) == 0
    cameras = [view.camera for view in load(tmp_path / "scene").train]
    assert procrustes(positions, [camera.position for camera in cameras])[2] < 1e-3
    assert cameras[0].fx == pytest.approx(focal, rel=0.03)


def test_photos_that_cannot_be_placed(photos):
    with pytest.raises(InputError, match=r"None of the 4 photos.*overlap"):
        load(photos)


def test_poses_are_estimated_once_for_all_ranks_and_again_after_an_edit(photos, jobs, cache):
    with ThreadPoolExecutor(3) as pool:
        scenes = list(pool.map(load, [photos] * 3))
    assert len(jobs) == 1 and jobs[0].work.startswith(str(cache))
    assert sorted(os.listdir(photos)) == captures.names_for(ring())
    for scene in scenes:
        assert scene.format == "photos"
        captures.assert_cameras(scene, ring())
    moved = photos.rename(photos.with_name("moved"))
    load(moved)
    assert len(jobs) == 1
    save(moved / "00.png", Image.new("RGB", (16, 12)))
    load(moved)
    assert len(jobs) == 2


def test_an_interrupted_run_keeps_its_work(photos, jobs, monkeypatch, tmp_path):
    def interrupted(job, log_file):
        (log_file.parent / "database.db").write_text("features")
        raise KeyboardInterrupt

    def continued(job, log_file):
        assert (log_file.parent / "database.db").read_text() == "features"
        answer(job, log_file)

    answer, command = estimate._run_worker, ["poses", str(photos), "-o", str(tmp_path / "scene")]
    monkeypatch.setattr(estimate, "_run_worker", interrupted)
    assert main(command) == 130
    monkeypatch.setattr(estimate, "_run_worker", continued)
    assert main(command) == main(command) == 0
    assert len(jobs) == 1 and len(load(tmp_path / "scene").train) == 4


def test_only_new_poses_need_pycolmap(photos, jobs, tmp_path, monkeypatch, capsys):
    assert main(["poses", str(photos), "-o", str(tmp_path / "posed")]) == 0
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    assert main(["poses", str(photos), "-o", str(tmp_path / "posed")]) == 0 and load(tmp_path / "posed").train
    assert main(["poses", str(photos), "-o", str(tmp_path / "new")]) == 2
    assert "needs pycolmap" in capsys.readouterr().err and not (tmp_path / "new").exists()


def test_refusals_leave_everything_untouched(photos, jobs, tmp_path, capsys):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "thesis.txt").write_text("mine")
    for arguments, cause in [
        ([photos, "-o", tmp_path / "taken"], "left untouched"),
        ([photos, "-o", photos / "scene"], "among the photos"),
        ([photos, "-o", tmp_path / "taken" / "thesis.txt"], "cannot be written"),
        ([photos, "--frames", "0"], "--frames"),
        ([tmp_path / "taken"], "no photos or video"),
        ([tmp_path / "nowhere"], "does not exist"),
    ]:
        assert main(["poses", *map(str, arguments)]) == 2
        assert cause in capsys.readouterr().err
    assert not jobs and os.listdir(tmp_path / "taken") == ["thesis.txt"] and len(os.listdir(photos)) == 4


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a.jpg"], "takes 3 photos"),
        (["a.CR3"], "JPEG or PNG"),
        (["a.mp4", "b.mov"], "2 videos"),
        (["a.mp4"], "damaged"),
    ],
)
def test_footage_that_cannot_be_used(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).write_bytes(b"\0" * 100)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


def test_a_truncated_photo_is_named_before_any_work(photos, jobs):
    os.truncate(photos / "02.png", 50)
    with pytest.raises(InputError, match=r"photos.02\.png is damaged"):
        load(photos)
    assert not jobs


def test_several_machines_do_not_each_estimate_their_own(photos, monkeypatch):
    monkeypatch.setenv("GROUP_WORLD_SIZE", "2")
    with pytest.raises(InputError, match="recon poses"):
        load(photos)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_photo_taken_sideways_is_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    exif[0x8769] = {0x920A: 35.0}
    stored = np.repeat([[0] * 8 + [255] * 8], 8, 0).astype(np.uint8)
    save(tmp_path / "photos" / name, stored, exif=exif)
    ((written, content),) = find_footage(tmp_path / "photos").images(0)
    (tmp_path / written).write_bytes(content)
    with Image.open(tmp_path / name) as image:
        np.testing.assert_allclose(np.asarray(image)[..., 0], np.rot90(stored, -1), atol=4)
        assert image.getexif().get(0x0112, 1) == 1
        assert name == "a.png" or image.getexif().get_ifd(0x8769)[0x920A] == 35


def write_clip(path, frames):
    writer = pytest.importorskip("imageio_ffmpeg").write_frames(str(path), (64, 48), "gray", fps=6, quality=9)
    writer.send(None)
    for frame in frames:
        writer.send(np.ascontiguousarray(frame, np.uint8))
    writer.close()
    return path


def test_the_sharpest_frame_of_each_stretch_of_a_video(tmp_path):
    checks = (np.indices((48, 64)) // 4).sum(0) % 2 * 60.0
    frames = (gaussian_filter(checks, 0 if i in (1, 7, 8) else 2) + 15 * i for i in range(12))
    write_clip(tmp_path / "-my clip 100%.mp4", frames)
    chosen = replace(find_footage(tmp_path), by_time=True).images(3)
    assert [round((np.mean(Image.open(io.BytesIO(data))) - 30) / 15) for _, data in chosen] == [1, 7, 8]


def test_a_videos_frames_are_spread_over_its_motion_and_not_over_a_pause(tmp_path):
    wall = 128 + 500 * gaussian_filter(np.random.default_rng(0).normal(size=(48, 100)), 2)
    views = [wall[:, left : left + 64].clip(0, 255) for left in range(0, 26, 2)]
    write_clip(tmp_path / "pan.mp4", [views[0]] * 12 + views[1:])
    errors = [
        np.abs(np.array(views) - frame.convert("L")).mean((1, 2)) for frame in images(tmp_path, 6).values()
    ]
    assert np.argmin(errors, 1) == pytest.approx(np.arange(6) * 2 + 1.5, abs=1.5)


def test_a_cut_leaves_no_stretch_of_a_video_empty():
    assert equal_stretches(np.array([1, 1, 1, 1, 90, 1, 1.0]), 4).tolist() == [0, 0, 1, 1, 2, 3, 3]


def test_a_run_on_frames_that_were_spaced_by_time_gets_those_again(tmp_path, monkeypatch):
    def answer(job, log_file):
        captures.write_model(log_file.parent / "sparse" / "0", cameras, [photo.name for photo in job.photos])
        captures.to_binary(log_file.parent / "sparse" / "0")

    cameras = ring(4, 64, 48)
    monkeypatch.setattr(estimate, "_run_worker", answer)
    video = write_clip(tmp_path / "a.mp4", np.zeros((4, 48, 64)))
    trained = {f"frame_{i * 150 // 4:05d}": camera for i, camera in enumerate(cameras)}
    assert not {shot.photo.stem for shot in unposed.read(video).shots} & set(trained)
    assert {shot.photo.stem for shot in unposed.read(video, trained=trained).shots} == set(trained)


def test_a_slow_sequence_is_solved_on_keyframes_and_all_of_it_is_placed(tmp_path, caplog):
    angles = np.linspace(0.45, 1.1, 60)
    spots = 4 * np.column_stack([np.cos(angles), np.sin(angles), 0.6 + 0.1 * np.sin(9 * angles)])
    cameras = [Camera.look_at(spot, (0.3, 0.3, spot[0] / 4), (0, 0, 1), 160, 120, 30) for spot in spots]
    for i, camera in enumerate(cameras):
        save(tmp_path / "frames" / f"{i:02d}.png", corner_photo(camera))
    with caplog.at_level("INFO", "recon"):
        assert misplacement(load(tmp_path / "frames"), cameras) < 1e-3
    assert "Placing the frames between keyframes" in caplog.text


def images(path, frames=3):
    return {name: Image.open(io.BytesIO(content)) for name, content in find_footage(path).images(frames)}


def test_faint_photos_are_placed_however_the_camera_is_rolled(tmp_path):
    cameras = arc(6)
    for i, camera in enumerate(cameras):
        save(tmp_path / "photos" / f"{i}.png", np.rot90(corner_photo(camera) // 12 + 100, 2 * (i % 2)))
    assert misplacement(load(tmp_path / "photos"), cameras) < 1e-3


def test_a_zoom_that_no_tag_tells_of_is_found(tmp_path):
    zooms = [1, 1, 1.4, 1.4, 1, 1.2, 1]
    cameras = [
        replace(one, fx=one.fx * zoom, fy=one.fy * zoom) for one, zoom in zip(arc(7), zooms, strict=True)
    ]
    for i, camera in enumerate(cameras):
        save(tmp_path / "photos" / f"{i}.png", corner_photo(camera))
    scene = load(tmp_path / "photos")
    assert [view.camera.fx for view in scene.train] == pytest.approx([one.fx for one in cameras], rel=0.03)
    assert misplacement(scene, cameras) < 1e-3


@pytest.mark.parametrize("has_masks", [True, False])
def test_a_turntable_is_posed_by_its_object(tmp_path, has_masks):
    """With masks the camera is hand-held, so that the room moves too."""
    cameras, rooms = arc(6, size=(360, 270)), arc(30, 6, (360, 270))[:12:2]
    is_object = np.hypot(*(np.indices((270, 360)) - np.reshape([135, 180], (2, 1, 1)))) < 100
    for i, camera in enumerate(cameras):
        room = corner_photo(rooms[i * has_masks])[::-1]
        save(tmp_path / "table" / f"{i}.png", np.where(is_object, corner_photo(camera), room))
        if has_masks:
            save(tmp_path / "table" / "masks" / f"{i}.png", is_object)
    assert misplacement(load(tmp_path / "table", mask_color="black"), cameras) < 3e-3


def test_masks_that_leave_too_little_to_match_are_done_without(tmp_path):
    cameras = arc(5)
    for i, camera in enumerate(cameras):
        save(tmp_path / "photos" / f"{i}.png", corner_photo(camera))
        save(tmp_path / "photos" / "masks" / f"{i}.png", np.pad(np.ones((10, 10), bool), ((100,), (135,))))
    assert misplacement(load(tmp_path / "photos", mask_color="black"), cameras) < 1e-3


def test_a_turn_on_the_spot_gives_no_poses(tmp_path):
    for i in range(6):
        camera = Camera.look_at((3, 3, 2), (0.3 * i, 1.5 - 0.3 * i, 0.5), (0, 0, 1), 280, 210, 50)
        save(tmp_path / "photos" / f"{i}.png", corner_photo(camera))
    with pytest.raises(InputError, match="different spots"):
        load(tmp_path / "photos")


def test_gps_gives_metres_east_north_and_up_and_the_run_keeps_its_origin(tmp_path):
    cameras, metres = arc(6), 20
    for i, camera in enumerate(cameras):
        east, north, up = metres * camera.position  # of 60° S, 10° W, where a degree is 111,412 and 55,800 m
        gps = {
            1: "S",
            2: (59, 59, 60 - north / 111_412 * 3600),
            3: "W",
            4: (9, 59, 60 - east / 55_800 * 3600),
            6: up,
        }
        save(tmp_path / "photos" / f"{i}.jpg", corner_photo(camera), quality=95, exif=tagged(gps=gps))
    assert main(["poses", str(tmp_path / "photos"), "-o", str(tmp_path / "scene")]) == 0
    scene = load(tmp_path / "scene")
    latitude, longitude, altitude = scene.transform.origin
    origin = np.array([(longitude + 10) * 55_800, (latitude + 60) * 111_412, altitude])
    for view, camera in zip(scene.train, cameras, strict=True):
        found = scene.transform.to_input(view.camera)
        np.testing.assert_allclose(found.position + origin, metres * camera.position, atol=0.5)
        np.testing.assert_allclose(
            found.world_from_camera[:3, :3], camera.world_from_camera[:3, :3], atol=0.02
        )
    assert scene.up.tolist() == [0, 0, 1] and "latitude -59.99" in "".join(scene.describe())
    assert type(scene.transform).from_dict(scene.transform.to_dict()).origin == scene.transform.origin


@pytest.mark.parametrize(
    ("gps", "position"),
    [
        ({1: "N", 2: (1, 30, 0), 3: "E", 4: (2, 0, 36), 5: b"\1", 6: 7.0}, (1.5, 2.01, -7)),
        ({2: (1, 30, 0), 4: (2, 0, 0)}, (1.5, 2, None)),
        ({2: (0, 0, 0), 4: (0, 0, 0)}, None),
        ({2: (1, 0, 0), 4: (2, 0, 0), 9: "V"}, None),
        ({2: (100, 0, 0), 4: (2, 0, 0)}, None),
        ({6: 7.0}, None),
    ],
)
def test_gps_tags(tmp_path, gps, position):
    assert read_tags(save(tmp_path / "a.jpg", Image.new("L", (8, 6)), exif=tagged(gps=gps))).gps == position


def test_the_focal_length_of_a_photo_that_was_shrunk(tmp_path):
    lens = {0x920A: 50.0, 0xA20E: 2540.0, 0xA210: 2, 0xA002: 3600, 0xA003: 2400}  # 100 pixels a millimetre
    for tags in (lens, {0xA405: 50}):
        assert read_tags(
            save(tmp_path / "a.jpg", Image.new("L", (72, 48)), exif=tagged(tags))
        ).focal == pytest.approx(100)


def test_all_folders_of_photos_are_used_and_lenses_are_shared_only_where_they_are_the_same(tmp_path, jobs):
    zooms = {
        "2.jpg": 28,
        "10.jpg": 28,
        "11.jpg": 42,
        "DCIM/101MEDIA/1.jpg": 28,
        "left/1.jpg": 28,
        "left/2.jpg": 28,
    }
    others = ["masks/2.jpg", "left/depth/1.jpg", "cut/2.jpg", "runs/a/1.jpg"]
    for name in (*zooms, *others):
        save(
            tmp_path / "rig" / name,
            Image.new("L", (16, 12)),
            exif=tagged({0x920A: 6.8, 0xA405: zooms.get(name, 1)}),
        )
    (tmp_path / "rig" / "runs" / "a" / "config.yaml").touch()
    with pytest.raises(InputError, match="None of the 4 images"):  # the stand-in's model has other names
        load(tmp_path / "rig", masks=tmp_path / "rig" / "cut")
    assert [(photo.name, photo.lens) for photo in jobs[0].photos] == list(
        zip(zooms, [0, 0, 1, 2, 3, 3], strict=True)
    )


def test_other_masks_give_other_poses(photos, jobs):
    for name in captures.names_for(ring()):
        save(photos / "masks" / name, np.arange(192).reshape(12, 16) > 20)
    for settings in ({"mask_color": "black"}, {}, {"mask_color": "white"}, {"mask_meaning": "unused"}):
        load(photos, **settings)
    assert [bool(job.photos[0].mask) for job in jobs] == [True, True, False]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_run_keeps_its_poses_when_a_new_estimate_would_differ(
    photos, jobs, cache, tmp_path, monkeypatch, is_kept
):
    def another(job, log_file):
        """In another frame, and without the last photo."""
        cameras = [replace(one, world_from_camera=turn @ one.world_from_camera) for one in ring(radius=8)[:3]]
        jobs.append(job)
        captures.write_model(
            log_file.parent / "sparse" / "0", cameras, points=2 * captures.CLOUD @ turn[:3, :3].T
        )
        captures.to_binary(log_file.parent / "sparse" / "0")

    def settings(steps):
        values = {"scene.path": photos, "output": tmp_path / "run", "train.steps": steps}
        return recon.load_settings(
            None, values | {f"refine.{name}": False for name in ("poses", "lens", "exposure", "outliers")}
        )

    turn = np.eye(4)[[1, 2, 0, 3]]
    recon.train(settings(1))
    monkeypatch.setattr(estimate, "METHOD", -1)
    monkeypatch.setattr(estimate, "_run_worker", another)
    if is_kept:
        (photos / "project.psx").touch()  # poses that a new run would not pass over
    else:
        shutil.rmtree(cache)
    assert recon.train(settings(2), resume=True).step == 2
    scene = recon.load_run(tmp_path / "run").scene()
    assert len(scene.train + scene.test) == 4 and len(jobs) == 2 - is_kept
    captures.assert_cameras(scene, ring())
    np.testing.assert_allclose(scene.transform.to_input(scene.points.positions), captures.CLOUD, atol=1e-5)


def test_estimated_poses_do_not_advise_estimating_them(photos, jobs, caplog):
    captures.write_photos(photos, ring(9))
    assert len(load(photos).train) == 4
    assert ["left out: 04.png" in message for message in caplog.messages] == [True]


def test_the_worker_keeps_to_the_thread_limit(photos, jobs, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 37)
    load(photos)
    assert jobs[0].threads == 37


def test_the_worker_leaves_standard_input_free_and_ends_with_its_parent():
    code = "from recon.sfm.__main__ import exit_with_parent; exit_with_parent(); import sys; "
    code += "print(repr(sys.stdin.read()), flush=True); import time; time.sleep(600)"
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        with ThreadPoolExecutor(1) as pool:
            try:
                assert pool.submit(process.stdout.readline).result(60) == "''\n"
            finally:
                process.stdin.close()
        assert process.wait(60) == 1


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_turned_upright_once(tmp_path, orientation):
    stored = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8))
    save(tmp_path / "a.tif", stored.copy(), tiffinfo={0x0112: orientation})
    stored.getexif()[0x0112] = orientation
    assert images(tmp_path)["a.tif.png"].tobytes() == ImageOps.exif_transpose(stored).tobytes()


def test_masks_and_depth_follow_photos_that_are_turned_upright(tmp_path, jobs):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.arange(1, 193, dtype=np.uint8).reshape(16, 12)
    for name in captures.names_for(ring()):
        save(tmp_path / "photos" / name, stored, exif=exif)
        save(tmp_path / "photos" / f"{name}.mask.png", stored > 50)
        save(tmp_path / "photos" / "depth" / name, stored)
    view = load(tmp_path / "photos", depth_kind="relative").train[0]
    grey = view.photo().pixels[..., 0]
    assert (view.depth().values == grey).all() and (view.photo().ignore == (grey <= 50)).all()


def test_heic_is_read_and_no_photo_is_left_out_silently(tmp_path, caplog, monkeypatch):
    pytest.importorskip("pi_heif")
    for name in "abcd":
        shutil.copy(Path(__file__).with_name("sideways.heic"), tmp_path / f"{name}.HEIC")
        (tmp_path / f"{name}.MOV").touch()
    save(tmp_path / "d.jpg", Image.new("RGB", (48, 64)))
    (tmp_path / "d.dng").touch()
    (tmp_path / "e.dng").touch()
    copies = images(tmp_path)
    assert list(copies) == ["a.HEIC.jpg", "b.HEIC.jpg", "c.HEIC.jpg", "d.jpg"]
    first = copies["a.HEIC.jpg"]
    np.testing.assert_allclose(np.asarray(first)[[8, 56], 24], [[0, 0, 0], [200, 100, 50]], atol=4)
    assert first.getexif().get(0x0112, 1) == 1 and first.getexif().get_ifd(0x8769)[0x920A] == 35
    assert len(caplog.messages) == 1 and "left out: e.dng." in caplog.text
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(InputError, match=r"a\.HEIC needs.*\[heic\]"):
        images(tmp_path)


def write_video(folder, filters, pixel_format):
    ffmpeg = pytest.importorskip("imageio_ffmpeg").get_ffmpeg_exe()
    still = save(folder / "still.png", Image.new("RGB", (64, 48), (160, 80, 40)))
    inputs = [
        "-v",
        "error",
        "-loop",
        "1",
        "-i",
        still,
        "-t",
        "0.2",
        "-vf",
        f"{filters},format={pixel_format}",
    ]
    subprocess.run([ffmpeg, *inputs, "-c:v", "ffv1", folder / "a.mkv"], check=True)
    return folder / "a.mkv"


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084", "iec61966-2-1"])
def test_video_in_bt_2020_becomes_srgb(tmp_path, transfer):
    filters = f"format=gbrp,zscale=pin=bt709:tin=iec61966-2-1:p=bt2020:t={transfer}:m=bt2020nc:r=tv:npl=203"
    frame = images(write_video(tmp_path, filters, "yuv420p10le"))["view_00000.jpg"]
    np.testing.assert_allclose(np.asarray(frame)[24, 32], (160, 80, 40), atol=4)


@pytest.mark.parametrize(("ratio", "size"), [("3/2", (96, 48)), ("2/3", (64, 72)), ("0", (64, 48))])
def test_video_with_pixels_that_are_not_square(tmp_path, ratio, size):
    assert images(write_video(tmp_path, f"setsar={ratio}", "yuv420p"))["view_00000.jpg"].size == size
