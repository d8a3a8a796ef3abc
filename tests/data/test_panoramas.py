import subprocess

import numpy as np
import pytest
from PIL import Image

from recon.data.poses.footage import find_footage
from recon.errors import InputError
from tests.data import captures, room
from tests.data.captures import load, ring, save

pytestmark = pytest.mark.usefixtures("own_cache")
WIDE = ring(4, 256, 128)
THETA = Image.Exif()
THETA[0x0110] = "RICOH THETA Z1"
ELEMENT = b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>"


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECON_CACHE", str(tmp_path / "cache"))


def panorama(camera):
    down, around = (np.indices((128, 256)) + 0.5) * np.pi / 128
    rays = np.stack([np.sin(down) * np.cos(around), np.sin(down) * np.sin(around), np.cos(down)], -1)
    return room.colors(camera.position + room.trace(camera.position, rays)[0][..., None] * rays)


def horizon(camera):
    """Its edges match, and its top and bottom are plain."""
    photo, _, outline, _ = room.look(camera)
    return np.where(outline[..., None], photo, np.uint8([200] * 70 + [90] * 58)[:, None, None])


@pytest.mark.parametrize("posed", [True, False])
@pytest.mark.parametrize(
    ("picture", "tags"),
    [
        (horizon, {"xmp": b"<rdf:Description GPano:ProjectionType='equirectangular'/>"}),
        (horizon, {"xmp": ELEMENT}),
        (horizon, {"exif": THETA}),
        (panorama, {}),
    ],
)
def test_360_photos_are_refused(tmp_path, posed, picture, tags):
    names = [f"{i}.jpg" for i in range(4)]
    if posed:
        captures.write_transforms(tmp_path / "a", WIDE, names)
    for name, camera in zip(names, WIDE, strict=True):
        save(tmp_path / "a/images" / name, picture(camera), **tags)
    with pytest.raises(InputError, match=r"4 of 4 photos.*360°"):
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
def test_ordinary_photos_are_not(tmp_path, cameras, picture, tags):
    names = [f"{i}.jpg" for i in range(4)]
    captures.write_transforms(tmp_path, cameras, names)
    for name, camera in zip(names, cameras, strict=True):
        save(tmp_path / "images" / name, picture(camera), **tags)
    assert len(load(tmp_path).train) == len(list(find_footage(tmp_path).images(0))) == 4


@pytest.mark.parametrize(
    "keys", [{"camera_model": "spherical"}, {"equirectangular": True}, {"latlong": True}]
)
def test_a_declared_360_camera_needs_no_focal_length_to_be_named(tmp_path, keys):
    captures.write_blender(tmp_path, WIDE)
    captures.edit_json(tmp_path / "transforms_train.json", lambda top: top.update(keys, camera_angle_x=None))
    with pytest.raises(InputError, match="360°"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["a.insv", "a.360", "a.insp"])
def test_a_360_cameras_own_files(tmp_path, name):
    (tmp_path / name).touch()
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match="360°"):
            load(path)


def write_video(folder, picture):
    ffmpeg = pytest.importorskip("imageio_ffmpeg").get_ffmpeg_exe()
    still = save(folder / "still.png", picture)
    subprocess.run(
        [ffmpeg, "-v", "error", "-loop", "1", "-i", still, "-t", "0.2", folder / "a.mp4"], check=True
    )
    return folder / "a.mp4"


def tag_as_spherical(video):
    """Google's first Spherical Video box, at the end of the only track."""
    facts = {
        "Spherical": "true",
        "Stitched": "true",
        "StitchingSoftware": "a",
        "ProjectionType": "equirectangular",
    }
    xml = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in facts.items())
    box = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    box, content = (len(box) + 4).to_bytes(4) + box, bytearray(video.read_bytes())
    for name in (b"moov", b"trak"):
        start = content.rindex(name) - 4
        size = int.from_bytes(content[start : start + 4])
        content[start : start + 4] = (size + len(box)).to_bytes(4)
    video.write_bytes(content[: start + size] + box + content[start + size :])


def test_360_videos_by_their_tag_or_their_frames(tmp_path):
    video = write_video(tmp_path / "level", horizon(WIDE[0]))
    assert len(list(find_footage(video).images(3))) == 3
    tag_as_spherical(video)
    for path in (video, write_video(tmp_path / "untagged", panorama(WIDE[0]))):
        with pytest.raises(InputError, match="360° video"):
            load(path)
