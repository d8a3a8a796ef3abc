import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from recon import SceneSettings, load_scene
from recon.data import Camera
from recon.data.camera import Lens
from recon.data.formats.colmap_model import unposed_camera
from recon.data.photos import read_header, read_pixels
from recon.data.poses import dual_fisheye
from recon.data.poses.estimate import image_names
from recon.data.poses.footage import find_footage
from recon.data.poses.sources import find_layouts
from recon.data.sphere import FACES, Panorama
from recon.errors import InputError
from recon.export.cameras import transforms_json
from recon.export.panorama import AllAround, level_panorama, tag_as_spherical
from recon.export.video import write_video
from recon.field.protocol import Rendering
from recon.field.surface import Surface
from tests.data import captures, projects, room
from tests.data.captures import load, ring, save

pytestmark = pytest.mark.usefixtures("own_cache")
WIDE = ring(4, 256, 128)
THETA = Image.Exif()
THETA[0x0110] = "RICOH THETA Z1"
ELEMENT = b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>"
NOISE = np.random.default_rng(0).normal(size=(32, 32, 32))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path / "cache"))


def sphere_rays(height):
    """Left to right is clockwise from above, and the middle is ahead."""
    down, around = (np.indices((height, 2 * height)) + 0.5) * np.pi / height
    return np.stack([-np.sin(down) * np.sin(around), -np.cos(down), -np.sin(down) * np.cos(around)], -1)


def places(camera, rays):
    rays = rays @ camera.world_from_camera[:3, :3].T
    return camera.position + room.trace(camera.position, rays)[0][..., None] * rays


def panorama(camera):
    return room.colors(places(camera, sphere_rays(128)))


def blotchy(spots):
    layers = (
        map_coordinates(NOISE, g * np.moveaxis(spots, -1, 0), order=1, mode="grid-wrap") for g in (1, 3)
    )
    return np.uint8(128 + 100 * np.tanh(sum(layers)))[..., None].repeat(3, -1)


def two_circles(camera):
    y, x = (np.indices((128, 256)) + 0.5) / 128
    return panorama(camera) * (np.hypot(x % 1 - 0.5, y - 0.5) < 0.5)[..., None]


def horizon(camera):
    """Its edges match, and its top and bottom are plain."""
    photo, _, outline, _ = room.look(camera)
    return np.where(outline[..., None], photo, np.uint8([200] * 70 + [90] * 58)[:, None, None])


def walk(count):
    spots = [camera.position * (1, 1, 0) + (0, 0, 0.5) for camera in ring(count, radius=3)]
    return [Camera.look_at(spot, (0, 0, 0.5), (0, 0, 1), 256, 128, 60) for spot in spots]


def write_nerfstudio(root, cameras, **keys):
    captures.write_transforms(root, cameras)
    keys = keys or {"camera_model": "EQUIRECTANGULAR"}

    def change(top):
        frames = [{key: frame[key] for key in ("file_path", "transform_matrix")} for frame in top["frames"]]
        top.clear()
        top.update(keys, frames=frames)

    captures.edit_json(root / "transforms.json", change)


def write_colmap(root, cameras):
    captures.write_colmap_text(root, cameras)
    lines = [f"{i + 1} EQUIRECTANGULAR 256 128 256 128\n" for i in range(len(cameras))]
    (root / "sparse/0/cameras.txt").write_text("".join(lines))
    captures.to_binary(root / "sparse/0")


def write(root, cameras, picture=panorama, writer=write_nerfstudio):
    writer(root, cameras)
    for name, camera in zip(captures.names_for(cameras), cameras, strict=True):
        save(root / "images" / name, picture(camera))


def layouts(path, lens="radial"):
    footage, copies = find_footage(path), path.parent / f"copies of {path.name}"
    copies.mkdir(exist_ok=True)
    for name, content in footage.images(3):
        (copies / name).write_bytes(content)
    found = find_layouts(copies, names := image_names(copies), footage, lens)
    return {found.get(name) for name in names}


def test_the_camera_agrees_with_colmap():
    theirs = captures.import_pycolmap().Camera(model="EQUIRECTANGULAR", width=90, height=45, params=[90, 45])
    ours, pixels = (
        unposed_camera("EQUIRECTANGULAR", 90, 45, [90, 45]),
        np.mgrid[1:90:8, 1:45:4].reshape(2, -1).T,
    )
    rays = theirs.cam_ray_from_img(pixels)
    np.testing.assert_allclose(ours.directions(torch.tensor(pixels)), rays, atol=1e-6)
    np.testing.assert_allclose(ours.project(torch.tensor(rays))[0], pixels, atol=1e-6)


@pytest.mark.parametrize(
    "writer",
    [
        write_nerfstudio,
        lambda root, cameras: write_nerfstudio(root, cameras, latlong=True),
        write_colmap,
        lambda root, cameras: projects.write_opensfm(root, cameras, projection_type="spherical"),
        lambda root, cameras: projects.write_metashape(root, cameras, kind="spherical"),
    ],
)
def test_each_face_shows_what_its_camera_sees(tmp_path, writer):
    write(tmp_path, WIDE, writer=writer)
    scene = load(tmp_path, test_every=4)
    assert [view.name for view in scene.test] == [f"00.{face}" for face in FACES] and len(scene.train) == 18
    for view in scene.test:
        errors = np.abs(
            view.photo().pixels.numpy() - 1.0 * room.look(scene.transform.to_input(view.camera))[0]
        )
        assert view.camera.width == 81 and np.median(errors) <= 1 and np.median(errors[:, 39:42]) <= 1


def test_masks_alpha_and_downscale_reach_the_faces(tmp_path):
    write(
        tmp_path,
        WIDE,
        lambda camera: np.dstack([panorama(camera), np.uint8(255) * (sphere_rays(128)[..., 1] > -0.9)]),
    )
    for name in captures.names_for(WIDE):
        save(tmp_path / "masks" / name, np.uint8(255) * (sphere_rays(64)[..., 1] < 0.9))
    views = load(tmp_path, downscale=2, alpha_meaning="empty").train[:6]
    photos = dict(zip(FACES, (view.photo() for view in views), strict=True))
    cap = np.pi * (1 / 0.9**2 - 1) / 4
    assert photos["up"].pixels.shape == (40, 40, 4) and views[0].original.photo().pixels.shape == (81, 81, 4)
    assert (photos["up"].pixels[..., 3] < 128).float().mean() == pytest.approx(cap, abs=0.01)
    assert cap < photos["down"].ignore.float().mean() < cap + 0.1
    assert [name for name, photo in photos.items() if photo.ignore is not None] == ["down"]


def test_a_runs_cameras_are_written_as_panoramas(tmp_path):
    write(tmp_path / "a", WIDE)
    scene = load(tmp_path / "a")
    (tmp_path / "transforms.json").write_text(text := transforms_json(scene))
    assert len(json.loads(text)["frames"]) == 4
    for view, again in zip(scene.train, load(tmp_path).train, strict=True):
        np.testing.assert_allclose(view.camera.world_from_camera, again.camera.world_from_camera, atol=1e-6)


def test_the_operator_is_left_out_of_training_views(tmp_path):
    operator = sphere_rays(128) @ (0, 0.8, -0.6) > 0.9
    write(tmp_path, walk(9), lambda camera: np.where(operator[..., None], np.uint8(10), panorama(camera)))
    scene = load(tmp_path, test_every=9)
    photos = dict(zip(FACES, (view.photo() for view in scene.train), strict=False))
    for face in ("back", "down"):
        shown = (photos[face].pixels < 12).all(-1)
        assert shown.any() and photos[face].ignore[shown].all() and photos[face].ignore.float().mean() < 0.6
    assert photos["front"].ignore is None and all(view.photo().ignore is None for view in scene.test)
    assert all(view.photo().ignore is None for view in load(tmp_path, mask_meaning="unused").train[:6])


def striped_floor(camera):
    spots = places(camera, sphere_rays(128))
    return np.where(
        spots[..., 2:] < -0.99, np.uint8(60 + 140 * (spots[..., 1:2] % 2 < 1)), room.colors(spots)
    )


def straight(length):
    return [
        Camera.look_at((x, 2.3, 0.5), (9, 2.3, 0.5), (0, 0, 1), 256, 128, 60)
        for x in np.linspace(0, length, 8)
    ]


@pytest.mark.parametrize(
    ("cameras", "picture"),
    [
        (walk(8), panorama),
        (walk(5), lambda camera: blotchy(places(camera, sphere_rays(128)))),
        (straight(-4), striped_floor),
        (straight(0.02), lambda camera: blotchy(places(camera, sphere_rays(128)))),
    ],
    ids=["a walk", "alike by chance", "along stripes", "hardly moving"],
)
def test_the_floor_is_not(tmp_path, cameras, picture):
    write(tmp_path, cameras, picture)
    assert not any("carries" in line for line in load(tmp_path).notes)


def test_panoramas_are_placed_and_a_run_gets_its_cameras_again(tmp_path, monkeypatch):
    captures.import_pycolmap()
    cameras = walk(24)[:5]
    for i, camera in enumerate(cameras):
        camera.world_from_camera[:3, :3] @= Rotation.from_euler("y", 2 * i).as_matrix()
        save(tmp_path / f"a/{i}.jpg", blotchy(places(camera, sphere_rays(200))), quality=95, xmp=ELEMENT)
    scene = load(tmp_path / "a")
    found, true = (
        np.array([np.linalg.inv(some[0].world_from_camera) @ one.world_from_camera for one in some])
        for some in ([view.camera for view in scene.train[::6]], cameras)
    )
    found[:, :3, 3] *= np.linalg.norm(true[-1, :3, 3]) / np.linalg.norm(found[-1, :3, 3])
    np.testing.assert_allclose(found, true, atol=0.03)
    assert all(view.depth_range for view in scene.train[::6])

    moved = {
        v.name: replace(v.camera, world_from_camera=np.diag([-1, -1, 1, 1]) @ v.camera.world_from_camera)
        for v in scene.train
    }
    again = load_scene(SceneSettings(path=tmp_path / "a", test_every=0), scene.transform, moved)
    for view in again.train:
        np.testing.assert_allclose(
            view.camera.world_from_camera, moved[view.name].world_from_camera, atol=1e-6
        )
    assert [view.camera.intrinsics for view in again.train] == [
        view.camera.intrinsics for view in scene.train
    ]


def test_a_rendered_panorama_has_no_seam():
    def render(camera, _):
        color, depth, _, _ = map(torch.from_numpy, room.look(camera))
        return Rendering(color / 255, depth.float(), torch.ones(depth.shape))

    def render_surface(camera):
        seen = render(camera, None)
        return Surface.where_solid(seen.depth, seen.color, seen.alpha)

    camera = level_panorama(WIDE[1], np.array([0, 0, 1.0]), 256, 128)
    assert isinstance(camera, Panorama) and camera.world_from_camera[2, 1] == -1
    assert camera.world_from_camera[:3, 2] @ WIDE[1].world_from_camera[:3, 2] > 0.5
    field = AllAround(SimpleNamespace(render=render, render_surface=render_surface))
    errors = np.abs(255 * field.render(camera, None).color.numpy() - panorama(camera))
    assert max(np.median(errors, (0, 2)).max(), np.median(errors, (1, 2)).max()) < 1
    distances = np.linalg.norm(places(camera, sphere_rays(128)) - camera.position, axis=-1)
    assert np.quantile(np.abs(field.render_surface(camera).depth.numpy() / distances - 1), 0.95) < 0.03


@pytest.mark.parametrize(
    ("picture", "tags", "layout"),
    [
        (horizon, {"xmp": b"<rdf:Description GPano:ProjectionType='equirectangular'/>"}, "equirectangular"),
        (horizon, {"xmp": ELEMENT}, "equirectangular"),
        (horizon, {"exif": THETA}, "equirectangular"),
        (panorama, {}, "equirectangular"),
        (two_circles, {"exif": THETA}, "dual-fisheye"),
    ],
)
def test_360_photos_are_known_and_never_get_an_ordinary_lens(tmp_path, picture, tags, layout):
    names = [f"{i}.jpg" for i in range(4)]
    captures.write_transforms(tmp_path / "a", WIDE, names)
    for name, camera in zip(names, WIDE, strict=True):
        save(tmp_path / "a/images" / name, picture(camera), **tags)
    assert layouts(tmp_path / "a") == {layout}
    with pytest.raises(InputError, match=r"4 of 4 photos are 360°.*ordinary lens"):
        load(tmp_path / "a")


def test_a_dual_fisheye_is_stitched(tmp_path):
    """The lenses are not equidistant, and the second is stored sideways and askew."""
    offsets = np.moveaxis(np.indices((128, 128))[::-1] - 63.5, 0, -1) / 42
    radii, angles = np.linalg.norm(offsets, axis=-1, keepdims=True), np.linspace(0, 2.6, 500)
    angles = np.interp(radii, angles * (1 - 0.03 * angles**2), angles)
    rays = np.dstack([offsets / radii * np.sin(angles), np.cos(angles)])
    front = Camera(128, 128, 42, 42, 64, 64, WIDE[0].world_from_camera, Lens("fisheye", (-0.03,)))
    back = replace(front, world_from_camera=front.world_from_camera.copy())
    back.world_from_camera[:3, :3] @= Rotation.from_euler("yz", (179, 90), degrees=True).as_matrix()
    circles = np.hstack([room.colors(places(lens, rays)) * (radii < 64 / 42) for lens in (front, back)])
    files = [save(tmp_path / name, circles) for name in ("a.png", "b.jpg")]

    with pytest.raises(InputError, match="turn around once"):
        dual_fisheye.stitch(files, tmp_path / "apart", lambda photos: {photos[0].name: front})
    dual_fisheye.stitch(files, tmp_path / "work", lambda p: {p[1].name: front, p[3].name: back})
    errors = np.abs(read_pixels(files[0]) - 1.0 * panorama(front))
    assert max(np.median(errors, (0, 2)).max(), np.median(errors, (1, 2)).max()) <= 1
    assert read_header(files[1]).is_panorama


def test_masks_of_a_dual_fisheye_are_refused(tmp_path):
    captures.import_pycolmap()
    for i, camera in enumerate(WIDE):
        save(tmp_path / f"a/images/{i}.png", two_circles(camera))
        save(tmp_path / f"a/masks/{i}.png", np.full((128, 256), 255, np.uint8))
    with pytest.raises(InputError, match="masks of dual fisheye"):
        load(tmp_path / "a")


def test_part_of_a_panorama_is_refused(tmp_path):
    for i, camera in enumerate(WIDE):
        save(tmp_path / f"a/{i}.jpg", panorama(camera)[20:-20], xmp=ELEMENT)
    with pytest.raises(InputError, match="only part of a panorama"):
        load(tmp_path / "a")


@pytest.mark.parametrize(
    ("cameras", "picture", "tags"),
    [
        (WIDE, horizon, {}),
        (WIDE, lambda camera: room.look(camera)[0], {}),
        (ring(), lambda camera: room.look(camera)[0], {"xmp": ELEMENT, "exif": THETA}),
    ],
    ids=["horizon", "room", "cut from a panorama"],
)
def test_ordinary_photos_are_no_panoramas(tmp_path, cameras, picture, tags):
    names = [f"{i}.jpg" for i in range(4)]
    captures.write_transforms(tmp_path / "a", cameras, names)
    for name, camera in zip(names, cameras, strict=True):
        save(tmp_path / "a/images" / name, picture(camera), **tags)
    assert len(load(tmp_path / "a").train) == 4 and layouts(tmp_path / "a") == {None}


@pytest.mark.parametrize("name", ["a.insv", "a.360", "a.insp"])
def test_a_360_cameras_own_files(tmp_path, name):
    (tmp_path / name).touch()
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="360°"):
            load(path)


def still_video(folder, picture):
    pytest.importorskip("imageio_ffmpeg")
    folder.mkdir()
    write_video([picture] * 5, 25, folder / "a.mp4")
    return folder / "a.mp4"


def test_360_videos_by_their_tag_or_their_frames(tmp_path):
    video = still_video(tmp_path / "level", horizon(WIDE[0]))
    assert layouts(video) == {None} and layouts(video, "equirectangular") == {"equirectangular"}
    tag_as_spherical(video)
    for path in (video, still_video(tmp_path / "untagged", panorama(WIDE[0]))):
        assert layouts(path) == {"equirectangular"}
