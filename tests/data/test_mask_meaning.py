"""What masks and alpha mean is decided with the cameras and the points."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from recon.data import Camera, Lens, SceneSettings, Similarity, load_scene
from recon.errors import InputError
from tests.data import captures, room
from tests.data.captures import load, save

Y, X = np.indices((36, 48)) + 0.5
CIRCLE = np.hypot(X - 24, Y - 18) < 17
SLIDE = [Camera.look_at((x, -4, 0.5), (x, 0, 0.5), (0, 0, 1), 48, 36, 40) for x in np.linspace(-0.4, 0.9, 8)]


def pillar(i, outline):
    return outline


def passer(i, outline):
    return (abs(X - 6 - 17 * i % 36) < 4) & (abs(Y - 20) < 10)


def logo(i, outline):
    return (abs(X - 38) < 6) & (abs(Y - 28) < 4)


def around(region):
    return lambda i, outline: ~region(i, outline)


def meaning(scene):
    """The first view's empty pixels and its ignored ones."""
    photo, none = scene.train[0].photo(), np.zeros((36, 48), bool)
    empty = photo.pixels[..., 3].numpy() < 128 if photo.pixels.shape[2] == 4 else none
    return empty.tolist(), (none if photo.ignore is None else photo.ignore.numpy()).tolist()


def empty(region):
    return region.tolist(), np.zeros_like(region).tolist()


def ignored(region):
    return empty(region)[::-1]


@pytest.mark.parametrize("cameras", [room.orbit(3), room.orbit(10), room.orbit(25), SLIDE])
def test_outlines_of_one_object_mean_empty(tmp_path, cameras):
    room.write(tmp_path, cameras, mask=pillar)
    scene, outline = load(tmp_path), room.look(cameras[0])[2]
    assert meaning(scene) == empty(~outline)
    assert any("one object (scene.mask_meaning)" in line for line in scene.notes)
    assert load(tmp_path, downscale=3, max_train_views=1).train[0].photo().pixels.shape[2] == 4


def test_one_failed_mask_does_not_change_that(tmp_path):
    room.write(tmp_path, room.orbit(), mask=lambda i, outline: passer(i, outline) if i == 4 else outline)
    assert meaning(load(tmp_path)) == empty(~room.look(room.orbit()[0])[2])


def test_a_rigs_masks_do_not_empty_the_room(tmp_path):
    ways = [(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)]
    spots = np.array([(2, 2, 1), (-2, 1, 1), (0, -3, 1)])
    cameras = [Camera.look_at(spot, spot + way, (0, 0, 1), 48, 36, 90) for spot in spots for way in ways]
    kept = (abs(X - 24) < 15) & (abs(Y - 18) < 10)
    room.write(tmp_path, cameras, mask=lambda *_: kept)
    assert meaning(load(tmp_path)) == ignored(~kept)


def test_each_lens_may_have_a_circle_of_its_own(tmp_path):
    room.write(tmp_path, room.orbit(), mask=lambda i, _: np.roll(CIRCLE, 3 * (i % 2), 1))
    assert meaning(load(tmp_path)) == ignored(~CIRCLE)


@pytest.mark.parametrize("settings", [{}, {"mask_meaning": "ignore"}])
@pytest.mark.parametrize(("cameras", "region"), [(room.orbit(), passer), (SLIDE, passer), (SLIDE, logo)])
def test_masks_that_are_white_on_what_to_leave_out(tmp_path, cameras, region, settings):
    room.write(tmp_path, cameras, mask=region)
    with pytest.raises(InputError, match=r"wrong way round.*scene\.mask_color to `white`"):
        load(tmp_path, **settings)
    assert meaning(load(tmp_path, mask_color="white", **settings)) == ignored(region(0, None))
    assert meaning(load(tmp_path, mask_color="black", **settings)) == ignored(~region(0, None))


def test_a_run_that_has_begun_keeps_its_masks(tmp_path):
    room.write(tmp_path, room.orbit(), mask=passer)
    scene = load_scene(SceneSettings(path=tmp_path, test_every=0), Similarity())
    assert meaning(scene) == ignored(~passer(0, None))


def test_a_mask_for_the_only_photo_with_a_passer_by_is_no_object(tmp_path):
    room.write(tmp_path, room.orbit())
    save(tmp_path / "masks/03.png", passer(3, None))
    with pytest.raises(InputError, match="wrong way round"):
        load(tmp_path)


def test_the_points_tell_which_colour_the_scene_has(tmp_path):
    room.write(tmp_path, room.orbit(), mask=around(pillar))
    assert meaning(load(tmp_path))[0] == meaning(load(tmp_path, mask_meaning="unused"))[0]
    on_pillar = np.random.default_rng(0).uniform(*room.PILLAR, (200, 3))
    (tmp_path / "init.ply").write_bytes(captures.ply_bytes(captures.xyz(on_pillar)))
    with pytest.raises(InputError, match="of the scene's points"):
        load(tmp_path)
    assert meaning(load(tmp_path, mask_color="white")) == empty(~room.look(room.orbit()[0])[2])


@pytest.mark.parametrize("points", [True, False])
@pytest.mark.parametrize("settings", [{}, {"mask_meaning": "ignore"}])
def test_passers_by_that_were_erased_in_alpha_are_ignored(tmp_path, points, settings):
    room.write(tmp_path, room.orbit(), points, alpha=around(passer))
    assert meaning(load(tmp_path, **settings)) == ignored(passer(0, None))
    assert meaning(load(tmp_path, alpha_meaning="empty", **settings)) == empty(passer(0, None))


def test_a_fisheyes_circle_in_alpha_is_ignored(tmp_path):
    room.write(tmp_path, room.orbit(), alpha=lambda *_: CIRCLE)
    assert meaning(load(tmp_path)) == ignored(~CIRCLE)


@pytest.mark.parametrize(
    "opaque", [pillar, around(pillar), lambda *_: Y > 12], ids=["object", "opening", "sky"]
)
def test_alpha_that_shows_nothing_stays_empty(tmp_path, opaque):
    room.write(tmp_path, room.orbit(), points=False, alpha=opaque)
    assert meaning(load(tmp_path)) == empty(~opaque(0, room.look(room.orbit()[0])[2]))


def test_the_first_releases_stored_default_leaves_an_object_cut_out(tmp_path, caplog):
    room.write(tmp_path, room.orbit(), alpha=pillar)
    outside = ~room.look(room.orbit()[0])[2]
    assert meaning(load(tmp_path, mask_meaning="ignore")) == empty(outside)
    assert "scene.alpha_meaning" in caplog.text
    assert meaning(load(tmp_path, alpha_meaning="ignore")) == ignored(outside)


@pytest.mark.parametrize(
    ("workspace", "model", "made_for_originals"),
    [(".", "distorted/sparse/0", True), ("dense", "sparse/0", True), (".", "distorted/sparse/0", False)],
)
def test_masks_and_depth_are_undistorted_with_their_photos(tmp_path, workspace, model, made_for_originals):
    taken = [replace(camera.resized(96, 72), lens=Lens("opencv", (-0.5,))) for camera in room.orbit()]
    cameras = [replace(camera, lens=Lens()).cropped(-6, -2, 108, 76) for camera in taken]
    root, names = tmp_path / workspace, captures.names_for(cameras)
    captures.write_model(tmp_path / model, taken)
    captures.write_model(root / "sparse" / ("" if workspace == "dense" else "0"), cameras)
    captures.write_photos(root / "images", cameras)
    (root / "depth").mkdir()
    for name, camera in zip(names, taken if made_for_originals else cameras, strict=True):
        _, depth, _, places = room.look(camera)
        save(root / "masks" / name, np.sin(2 * places[..., 0]) < 0.5)
        np.save(root / "depth" / f"{name}.npy", depth)
    scene = load(root)
    _, depth, _, places = room.look(cameras[0])
    assert (scene.train[0].photo().ignore.numpy() == (np.sin(2 * places[..., 0]) >= 0.5)).mean() > 0.97
    assert (
        np.mean(abs(scene.train[0].depth().values.numpy() / scene.transform.scale / depth - 1) < 0.02) > 0.95
    )
    if workspace == "." and made_for_originals:
        captures.write_photos(root / "input", taken)
        shutil.rmtree(root / "distorted")
        with pytest.raises(InputError, match="not the undistorted"):
            load(root)


def test_an_original_lens_that_is_not_supported_does_no_harm(tmp_path):
    captures.write_colmap_text(tmp_path, room.orbit(4))
    captures.write_model(tmp_path / "distorted/sparse/0", room.orbit(4))
    (tmp_path / "distorted/sparse/0/cameras.txt").write_text("1 FOV 48 36 40 40 24 18 0.5\n")
    save(tmp_path / "masks/00.png", X > 10)
    assert meaning(load(tmp_path)) == ignored(X < 10)
