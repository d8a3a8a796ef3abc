"""The projects of Metashape, RealityScan, Meshroom, OpenSfM and Bundler. See also test_formats.py."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from recon.data import Lens, formats
from recon.data.orientation import turned
from recon.errors import InputError
from tests.data import projects
from tests.data.captures import CLOUD, assert_cameras, edit_json, load, ring, save, write_model, write_photos
from tests.data.projects import PROJECTS, spaced

OFF_CENTRE = [replace(camera, fx=20.0, fy=20.0, cx=9.0, cy=5.5) for camera in ring()]
RAYS = np.random.default_rng(0).uniform(-0.3, 0.3, (20, 2))
K = {"k1": -0.2, "k2": 0.1, "k3": -0.3}


def radial(*k, fisheye=False):
    radius = np.linalg.norm(RAYS, axis=1, keepdims=True)
    r = np.arctan(radius) if fisheye else radius
    return RAYS / radius * r * (1 + sum(value * r ** (2 * i + 2) for i, value in enumerate(k)))


def tangential(along_x, along_y):
    """Named by the axis whose term is r² + 2x²."""
    (x, y), r2 = RAYS.T, np.square(RAYS).sum(1)
    return np.column_stack(
        [along_x * (r2 + 2 * x * x) + 2 * along_y * x * y, along_y * (r2 + 2 * y * y) + 2 * along_x * x * y]
    )


def divided(k):
    r2 = np.square(RAYS).sum(1, keepdims=True)
    return RAYS * 2 / (1 + np.sqrt(1 - 4 * k * r2))


BROWN, FISHEYE = radial(*K.values()), radial(*K.values(), 0.4, fisheye=True)
SIX = (*K.values(), 0, 0.01, 0.03)
LENSES = [
    ("metashape", K | {"p1": 0.01, "p2": 0.03}, BROWN + tangential(0.01, 0.03)),
    ("metashape", K | {"k4": 5}, radial(*K.values(), 5)),
    ("metashape", K | {"k4": 0.4, "kind": "fisheye"}, FISHEYE),
    ("metashape", {"fx": 20, "fy": 20, "cx": 9, "cy": 5.5, "p1": 0.01}, RAYS + tangential(0, 0.01)),
    ("realityscan csv", {"k": SIX}, BROWN + tangential(0.01, 0.03)),
    (
        "realityscan csv",
        {"k": SIX, "header": "yaw,pitch,roll,f_35mm,px_norm,py_norm"},
        BROWN + tangential(0.01, 0.03),
    ),
    ("realityscan csv", {"k": (-0.3, 0, 0, 0, 0, 0)}, divided(-0.3)),
    ("realityscan xmp", {"k": (*K.values(), 5, 0.01, 0)}, radial(*K.values(), 5) + tangential(0.01, 0)),
    ("realityscan xmp", {"k": (-0.3, 0, 0, 0, 0, 0), "DistortionModel": "division"}, divided(-0.3)),
    ("realityscan xmp", {"k": (-0.3, 0, 0, 0, 0, 0), "DistortionModel": "brown3"}, radial(-0.3)),
    ("meshroom", {"distortionType": "radialk3", "distortionParams": [*K.values()]}, BROWN),
    ("meshroom", {"type": "radial1", "distortionParams": ["0.2"]}, radial(0.2)),
    (
        "meshroom",
        {"type": "brown", "distortionParams": [*K.values(), 0.01, 0.03]},
        BROWN + tangential(0.03, 0.01),
    ),
    ("meshroom", {"type": "fisheye4", "distortionParams": [*K.values(), 0.4]}, FISHEYE),
    ("opensfm", K | {"p1": 0.01, "p2": 0.03}, BROWN + tangential(0.03, 0.01)),
    ("opensfm", K | {"k4": 0.4, "projection_type": "fisheye_opencv"}, FISHEYE),
    (
        "opensfm",
        {"projection_type": None, "focal_x": None, "focal_y": None, "focal": 1.25, "k1": 0.2},
        radial(0.2),
    ),
    ("bundler", {"k": (-0.2, 0.1)}, radial(-0.2, 0.1)),
]


def input_cameras(scene):
    return [scene.transform.to_input(view.camera) for view in scene.train]


def rewrite(path, old, new, count=-1):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, count))


@pytest.fixture
def estimated(monkeypatch):
    """The folders for which poses would have been estimated."""
    asked = []
    monkeypatch.setattr(formats.unposed, "read", lambda path, **_: asked.append(path))
    return asked


@pytest.mark.parametrize(("name", "values", "landed"), LENSES)
def test_each_lens_follows_its_tools_formula(tmp_path, name, values, landed):
    PROJECTS[name](tmp_path, OFF_CENTRE, **values)
    rays = np.column_stack([RAYS, np.ones((len(RAYS), 2))]) @ OFF_CENTRE[0].world_from_camera[:3].T
    pixels = input_cameras(load(tmp_path))[0].project(torch.from_numpy(rays))[0]
    np.testing.assert_allclose(pixels, 20 * landed + ((8, 6) if name == "bundler" else (9, 5.5)), atol=1e-4)


@pytest.mark.parametrize("name", ["metashape", "realityscan xmp", "meshroom", "opensfm"])
def test_tall_photos_with_oblong_pixels_that_were_shrunk(tmp_path, name):
    large = [replace(camera, fx=60, fy=66, cx=21, cy=27) for camera in ring(width=36, height=48)]
    small = [camera.resized(12, 16) for camera in large]
    PROJECTS[name](tmp_path, large)
    write_photos(tmp_path / "images", small)
    assert_cameras(load(tmp_path), small)


@pytest.mark.parametrize(
    ("version", "values"),
    [
        ("1.0.0", {"pxFocalLength": "20", "principalPoint": ["9", "5.5"]}),
        ("1.2.0", {"pxFocalLength": ["20", "25"], "principalPoint": ["9", "5.5"]}),
        ("1.2.1", {"pxFocalLength": ["20", "25"]}),
        ("1.2.4", {"focalLength": "7.5", "pixelRatio": "0.8"}),
        ("1.2.6", {"focalLength": "7.5", "pixelRatio": "1.25"}),
        ("1.2.14", {"focalLength": "9.375", "pixelRatio": "1.25"}),
    ],
)
def test_meshrooms_versions(tmp_path, version, values):
    projects.write_meshroom(tmp_path, OFF_CENTRE, version, **values)
    assert_cameras(load(tmp_path), [replace(one, fy=20 if version == "1.0.0" else 25) for one in OFF_CENTRE])


def test_realityscans_columns_are_known_by_name(tmp_path):
    projects.write_realityscan_csv(tmp_path, OFF_CENTRE)
    rows = [line.split(",")[::-1] for line in (tmp_path / "cameras.csv").read_text().splitlines()]
    (tmp_path / "cameras.csv").write_text("#cameras 4\n" + "\n".join(map(",".join, rows)))
    assert_cameras(load(tmp_path), OFF_CENTRE)


def test_meshrooms_rigs_and_views_that_it_did_not_place(tmp_path):
    def change(document):
        first, second = (camera.world_from_camera for camera in ring()[:2])
        within = {"status": "estimated", "pose": projects.meshroom_pose(np.linalg.inv(first) @ second)}
        document["rigs"] = [{"rigId": "7", "subPoses": [{"status": "uninitialized"}, within]}]
        rig = {"poseId": document["views"][0]["poseId"], "rigId": "7", "isPoseIndependant": "false"}
        document["views"][1] |= rig | {"subPoseId": "1"}
        document["views"][2] |= rig | {"subPoseId": "0"}

    projects.write_meshroom(tmp_path, ring())
    edit_json(tmp_path / "cameras.sfm", change)
    scene = load(tmp_path)
    assert [view.name for view in scene.train] == ["00", "01", "03"]
    assert_cameras(scene, ring())
    assert "places only 3 of the 4 photos" in "".join(scene.notes)


@pytest.mark.parametrize("name", ["meshroom", "opensfm", "bundler"])
def test_points(tmp_path, caplog, name):
    PROJECTS[name](tmp_path, ring(), points=[*CLOUD[:2].tolist(), [1e99, 0, 0], *CLOUD[3:].tolist()])
    scene = load(tmp_path)
    np.testing.assert_allclose(
        scene.transform.to_input(scene.points).positions, np.delete(CLOUD, 2, 0), atol=1e-6
    )
    np.testing.assert_allclose(scene.points.colors, [[1, 0.2, 0]] * 11, atol=1e-6)
    assert "Skipping 1 of 12 points" in caplog.text
    if name != "opensfm":
        assert scene.points.track_length.tolist() == [2, 3, 3, 2, 3, 2, 3, 2, 3, 2, 3]
        seen = [shot.observed.tolist() for shot in formats.read_capture(tmp_path)[1].shots]
        assert seen[1:] == [list(range(11)), [1, 2, 4, 6, 8, 10], []]


@pytest.mark.parametrize(
    ("name", "file", "place"),
    [
        ("opensfm", "reconstruction.json", "opensfm/reconstruction.json"),
        ("meshroom", "cameras.sfm", "MeshroomCache/StructureFromMotion/c09c/cameras.sfm"),
        ("meshroom", "cameras.sfm", "sfm.json"),
        ("bundler", "bundle.out", "bundle/bundle.out"),
        ("metashape", "cameras.xml", "Chunk 1.XML"),
    ],
)
def test_a_project_or_its_file_may_be_given(tmp_path, name, file, place):
    PROJECTS[name](tmp_path, ring())
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).rename(tmp_path / place)
    for path in (tmp_path, tmp_path / place):
        scene = load(path)
        assert len(scene.train) == 4 and scene.format == name
        assert_cameras(scene, ring())
        assert formats.read_capture(path)[1].root == tmp_path


@pytest.mark.parametrize("folders", [["."], ["JPG"], ["images_4"], ["images/a", "images/b"], ["100", "101"]])
def test_photos_are_found_by_their_labels(tmp_path, folders):
    projects.write_metashape(tmp_path, ring())
    write_photos(tmp_path / "depth_maps", ring()[::-1], ["03.png", "02.png", "01.png", "00.png"])
    for i, photo in enumerate(sorted((tmp_path / "images").iterdir())):
        (folder := tmp_path / folders[i % len(folders)]).mkdir(exist_ok=True)
        photo.rename(folder / photo.name.upper())
    scene = load(tmp_path)
    assert len(scene.train) == 4
    assert_cameras(scene, ring())


def test_namesakes_are_told_apart_by_their_groups_or_refused(tmp_path):
    projects.write_metashape(tmp_path, ring(2))
    for i, side in enumerate(("left", "right")):
        (tmp_path / "images" / side).mkdir()
        (tmp_path / "images" / f"0{i}.png").rename(tmp_path / "images" / side / "a.1.png")
        rewrite(tmp_path / "cameras.xml", f'label="0{i}"', 'label="a.1"')
    with pytest.raises(InputError, match=r"which photo goes with which camera named a\.1"):
        load(tmp_path)
    rewrite(tmp_path / "cameras.xml", '<camera id="0"', '<group label="left"><camera id="0"')
    rewrite(tmp_path / "cameras.xml", '<camera id="1"', '</group><group label="right"><camera id="1"')
    rewrite(tmp_path / "cameras.xml", "</cameras>", "</group></cameras>")
    assert_cameras(load(tmp_path), ring(2))


def test_up_follows_exif_where_photos_are_stored_sideways(tmp_path):
    cameras, names = [turned(camera, 1) for camera in ring()], [f"{i}.jpg" for i in range(4)]
    write_model(tmp_path / "sparse" / "0", cameras, names)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 8
    for name in names:
        save(tmp_path / "images" / name, Image.new("RGB", (12, 16)), exif=exif)
    np.testing.assert_allclose(load(tmp_path).up, (0, 0, 1), atol=1e-3)


def test_the_largest_of_several_models_is_used(tmp_path):
    projects.write_opensfm(tmp_path, ring(5))
    edit_json(
        tmp_path / "reconstruction.json",
        lambda parts: parts.insert(0, {**parts[0], "shots": {"04.png": parts[0]["shots"].pop("04.png")}}),
    )
    scene = load(tmp_path)
    assert len(scene.train) == 4
    assert re.search(r"Not used: \S+reconstruction.json \(1\)", "".join(scene.notes))


def test_metashapes_other_components_and_disabled_cameras_are_left_out(tmp_path, caplog):
    projects.write_metashape(tmp_path, ring(6))
    rewrite(tmp_path / "cameras.xml", 'component_id="0"', 'component_id="1"', 1)
    rewrite(tmp_path / "cameras.xml", 'label="02"', 'label="02" enabled="false"')
    rewrite(tmp_path / "cameras.xml", "</cameras>", '<camera id="9" master_id="1" label="09"/></cameras>')
    assert [view.name for view in load(tmp_path).train] == ["01", "03", "04", "05"]
    assert "placed by a rig's offsets" in caplog.text


@pytest.mark.parametrize("geocentric", [False, True])
def test_metashapes_transform_leads_to_the_users_frame(tmp_path, geocentric):
    turn, shift = Rotation.from_rotvec([0.3, -1, 2]).as_matrix(), np.array([5.0, 6, 7])
    stated, origin, reference = turn, shift, "LOCAL_CS"
    if geocentric:  # 2 km up, at 45° north and 90° east
        up, east = np.array([0, 1, 1]) / 2**0.5, np.array([-1, 0, 0])
        stated = np.column_stack([east, np.cross(up, east), up]) @ turn
        origin, reference, shift = np.add([0, 4517590.8788, 4487348.4089], 2000 * up), "GEOGCS", 0
    transform = (
        f"<transform><rotation>{spaced(stated)}</rotation><translation>{spaced(origin)}</translation>"
        "<scale>3</scale></transform>"
    )
    chunk = f'<components><component id="0">{transform}</component></components>'
    projects.write_metashape(tmp_path, ring(), chunk=f"{chunk}<reference>{reference}[]</reference>")
    scene = load(tmp_path)
    assert scene.transform.origin == (pytest.approx((45, 90, 2000), rel=1e-7) if geocentric else None)
    for found, camera in zip(input_cameras(scene), ring(), strict=True):
        np.testing.assert_allclose(found.position, 3 * turn @ camera.position + shift, atol=1e-6)
        np.testing.assert_allclose(
            found.world_from_camera[:3, :3], turn @ camera.world_from_camera[:3, :3], atol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("metashape", {"kind": "spherical"}, "360° camera, but is 16 × 12"),
        ("metashape", {"kind": "rpc"}, "model rpc is not supported"),
        ("metashape", {"b2": 1}, "skew"),
        ("metashape", {"kind": "fisheye", "p1": 0.1}, "other lens terms"),
        ("realityscan xmp", {"Skew": 0.1}, "skew"),
        ("realityscan xmp", {"DistortionModel": "rationalP2D1", "k": SIX}, "rationalP2D1"),
        ("meshroom", {"type": "equidistant_r3"}, "equidistant_r3"),
        ("meshroom", {"undistortionType": "3deradial4"}, "3deradial4"),
        ("opensfm", {"projection_type": "equirectangular"}, "360° camera, but is 16 × 12"),
        ("opensfm", {"projection_type": "dual"}, "dual"),
    ],
)
def test_lenses_that_cannot_be_followed_are_refused(tmp_path, name, values, cause):
    PROJECTS[name](tmp_path, ring(), **values)
    with pytest.raises(InputError, match=cause):
        load(tmp_path)


def dot(camera, point):
    pixels = np.zeros((camera.height, camera.width, 3), np.uint8)
    x, y = camera.project(torch.tensor([point]))[0][0].int()
    pixels[y, x] = 255
    return pixels


@pytest.mark.parametrize(
    ("then", "now", "quarters"), [(6, 6, 0), (6, 1, -1), (8, 1, 1), (1, 6, 1), (1, 8, -1)]
)
def test_photos_that_were_turned_since(tmp_path, then, now, quarters):
    """`quarters` is counterclockwise, from the pixels that the tool read to those that are stored now."""
    lens, point = Lens("opencv", (0.1, 0, 0.1, -0.2)), [0.2, 0.9, 0.4]
    cameras = [replace(camera, cx=70, fy=150, lens=lens) for camera in ring(width=160, height=120)]
    projects.write_opensfm(tmp_path, cameras, k1=0.1, p1=0.1, p2=-0.2)
    rewrite(tmp_path / "reconstruction.json", '"rotation"', f'"orientation": {then}, "rotation"')
    (exif := Image.Exif())[0x0112] = now
    for i, camera in enumerate(cameras):
        save(tmp_path / "images" / f"0{i}.png", np.rot90(dot(camera, point), quarters), exif=exif)
    scene = load(tmp_path)
    for view, camera in zip(scene.train, input_cameras(scene), strict=True):
        np.testing.assert_array_equal(view.photo().pixels, dot(camera, point))


def write_ground(root, made_for, present, quarters=(0,) * 4):
    """A Bundler project of mottled ground, whose photos are those of the `present` cameras, turned."""
    noise = np.random.default_rng(0).uniform(0, 255, (3, 32, 32))

    def colors(spots):
        flat = 4 * spots.reshape(-1, 3).T[:2] + 16
        return np.stack([map_coordinates(n, flat, order=1, mode="grid-wrap") for n in noise], -1).astype(
            np.uint8
        )

    points = np.random.default_rng(1).uniform(-1.2, 1.2, (200, 3)) * [1, 1, 0]
    inside = [camera.contains(camera.project(torch.from_numpy(points))[0]) for camera in present]
    tracks = [np.flatnonzero(seen).tolist() for seen in np.transpose(inside)]
    projects.write_bundler(root, made_for, points=points, colors=colors(points), tracks=tracks)
    for i, (camera, turn) in enumerate(zip(present, quarters, strict=True)):
        origins, rays = (part.numpy() for part in camera.rays())
        pixels = colors(origins - rays * origins[..., 2:] / rays[..., 2:]).reshape(rays.shape)
        save(root / "images" / f"0{i}.png", np.rot90(pixels, turn))
    return points[:20] / 2


@pytest.mark.parametrize(
    ("width", "shift", "quarters"),
    [(160, 0, (0, 0, 0, 0)), (480, 0, (0, 0, 0, 0)), (216, 2, (0, 0, 0, 0)), (320, 2, (1, 3, 0, 2))],
)
def test_bundlers_cameras_are_fitted_to_the_photos(tmp_path, width, shift, quarters):
    present = [replace(camera, cx=80 + shift, cy=60 - shift) for camera in ring(width=160, height=120)]
    points = write_ground(tmp_path, ring(width=width, height=width * 3 // 4), present, quarters)
    for found, camera, turn in zip(input_cameras(load(tmp_path)), present, quarters, strict=True):
        (x, y), size = camera.project(torch.from_numpy(points))[0].T, [160, 120]
        for _ in range(turn):
            x, y, size = y, size[0] - x, size[::-1]
        tolerance = 0.4 if shift else 1e-4
        np.testing.assert_allclose(
            found.project(torch.from_numpy(points))[0].T, np.array([x, y]), atol=tolerance
        )


def test_bundlers_photos_in_another_order_or_of_an_unknown_size_are_refused(tmp_path):
    write_ground(tmp_path, *[ring(width=160, height=120)] * 2)
    (tmp_path / "list.txt").write_text("01.png\n02.png\n03.png\n00.png\n")
    with pytest.raises(InputError, match="own colours"):
        load(tmp_path)
    projects.write_bundler(tmp_path, ring(width=160, height=120), points=CLOUD)
    write_photos(tmp_path / "images", ring())
    with pytest.raises(InputError, match="land outside the photos"):
        load(tmp_path)


def test_bundlers_list_and_cameras_that_it_did_not_place(tmp_path):
    projects.write_bundler(tmp_path, ring())
    lines = (tmp_path / "bundle.out").read_text().splitlines()
    (tmp_path / "bundle.out").write_text("\n".join([*lines[:7], *["0 0 0"] * 5, *lines[12:]]))
    (tmp_path / "list.txt").unlink()
    assert [view.name for view in load(tmp_path).train] == ["00", "02", "03"]

    (tmp_path / "images" / "00.png").rename(tmp_path / "images" / "the last 1.png")
    (tmp_path / "order.lst").write_text("4\nC:\\my scan\\the last 1.png\n01.png\n02.png\n03.png\n")
    scene = load(tmp_path)
    assert len(scene.train) == 3
    assert_cameras(scene, ring())

    (tmp_path / "order.lst").unlink()
    (tmp_path / "images" / "01.png").unlink()
    with pytest.raises(InputError, match=r"List them in list\.txt"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("scan.psx", ""),
        ("project/Scan.rsproj", ""),
        ("odm_report/shots.geojson", ""),
        ("model.nvm", ""),
        ("work/0/images.bin", ""),
        ("cams/00000000_cam.txt", ""),
        ("bundle.out", "4 0"),
        ("reconstruction.json", ""),
        ("cameras.xml", ""),
        ("poses.csv", "#name,x,y,z,omega,phi,kappa\n"),
        ("block.xml", '<BlocksExchange version="2.1">'),
    ],
)
def test_poses_that_are_not_read_are_not_replaced_unasked(tmp_path, estimated, file, content):
    write_photos(tmp_path, ring())
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(content)
    with pytest.raises(
        InputError, match=re.escape(f"{tmp_path / file} holds poses") + ".*format to `photos`"
    ):
        load(tmp_path)
    assert not estimated
    with pytest.raises(InputError, match="holds no photos capture"):
        load(tmp_path, format="photos")
    assert estimated == [tmp_path]


def test_an_export_in_a_folder_of_its_own_is_named_and_that_cure_works(tmp_path, estimated):
    projects.write_metashape(tmp_path, ring())
    (tmp_path / "export").mkdir()
    file = (tmp_path / "cameras.xml").rename(tmp_path / "export" / "cameras.xml")
    with pytest.raises(InputError, match=r"cameras\.xml holds poses.*Set scene\.path to that file"):
        load(tmp_path)
    assert_cameras(load(file), ring())


def test_files_that_hold_no_poses_do_not_stop_an_estimate(tmp_path, estimated):
    projects.write_metashape(tmp_path, ring())
    projects.write_meshroom(tmp_path, ring())
    edit_json(tmp_path / "cameras.sfm", lambda document: document.pop("poses"))
    (tmp_path / "cameras.xml").write_text(
        re.sub("<transform>.*</transform>", "", (tmp_path / "cameras.xml").read_text())
    )
    (tmp_path / "run" / "checkpoints").mkdir(parents=True)
    files = {
        "run/transforms.json": json.dumps({"frames": [{"transform_matrix": []}]}),
        "images/00.xmp": '<x:xmpmeta xcr:FocalLength35mm="20"/>',
        "gps.csv": "name,lat,lon,alt",
        "slurm-1.out": "done",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="holds no capture"):
        load(tmp_path)
    assert estimated == [tmp_path]
