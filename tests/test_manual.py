"""Runs the commands and programs of the README and the guides, as the pages give them, on tiny captures."""

import json
import re
import shlex
import shutil
import subprocess
import tomllib
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import recon
from recon.cli import main
from recon.demo.scene import write_demo_scene
from recon.export.video import write_video
from tests.data.captures import save
from tests.data.test_panoramas import ELEMENT, blotchy, places, sphere_rays, walk
from tests.data.test_poses import arc, corner_photo, tagged
from tests.training.support import shrink_recipes

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
BACKDROP = (150, 90, 200)  # no colour of the still life's


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def still_life(captures):
    write_demo_scene(captures / "demo", size=48, train_views=16, test_views=2)
    return captures / "demo"


@pytest.fixture
def photos(still_life, tmp_path):
    """An object before a plain backdrop. They are too small to be placed, so their poses lie beside them."""
    listing = json.loads((still_life / "transforms_train.json").read_text())
    for frame in listing["frames"]:
        cutout = Image.open(still_life / f"{frame['file_path']}.png")
        frame["file_path"] = f"{Path(frame['file_path']).name}.jpg"
        photo = Image.alpha_composite(Image.new("RGBA", cutout.size, BACKDROP), cutout).convert("RGB")
        save(tmp_path / "photos" / frame["file_path"], photo, quality=98, subsampling=0)
    (tmp_path / "photos/transforms.json").write_text(json.dumps(listing))


def smaller(words, steps):
    """Flags that make a command cheap, and change nothing else."""
    if words[0] == "train":
        small = ["scene.downscale=4"] if words[1] not in ("photos/", "scenes/demo") else []
        return ["--set", f"train.steps={steps}", *small]
    if words[0] == "render" and "--orthophoto" not in words:
        return ["--frames", "2", "--size", "64", "32"]
    if words[0] == "export" and words[-1].endswith((".glb", ".stl")):
        return ["--resolution", "32"]
    return {"demo": ["--size", "16", "--minutes", "0.01"], "view": ["--port", "0"]}.get(words[0], [])


def check_install(target):
    """`.ci/installs` really installs. Here, what is named must exist."""
    folder, extras = re.fullmatch(r"(.*?)(?:\[(.*)\])?", target).groups("")
    project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(filter(None, extras.split(","))) <= project.get("optional-dependencies", {}).keys()


def run_command(line, steps):
    match shlex.split(line, comments=True):
        case ["recon", *words]:
            assert main([*words, *smaller(words, steps)]) == 0, line
            if "--output" in words:
                assert Path(words[words.index("--output") + 1]).exists(), line
        case ["pip", "install", target]:
            check_install(target)
        case ["make", target]:  # its last line is the work, and the others install
            recipe = subprocess.check_output(["make", "-sn", target], cwd=ROOT, text=True).splitlines()
            last = recipe[-1].removeprefix(".venv/bin/")
            if target == "test":
                assert last.startswith("python -m pytest")
            else:
                run_command(last, steps)
        case _:
            pytest.fail(f"No test knows how to run: {line}")


@pytest.fixture
def follow(captures, tmp_path, monkeypatch, quick_subject):
    """Runs a page's blocks in order, in an empty folder, and returns the names that its programs define."""

    def visit(viewer, field, greeting):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert viewer.url in greeting and direct.open(viewer.url).status == 200

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recon.data.poses.estimate.cache_folder", lambda: captures / "cache")
    monkeypatch.setattr("recon.viewer.page.Viewer.serve", visit)
    shrink_recipes(monkeypatch)

    def follow(page, steps):
        names = {}
        for language, block in FENCE.findall((ROOT / page).read_text("utf-8")):
            assert language in ("sh", "python")
            if language == "python":
                exec(re.sub(r'(?<="train.steps": )\d+', str(steps), block), names)
            else:
                for line in block.splitlines():
                    run_command(line, steps)
        return names

    return follow


def test_every_guide_has_a_test():
    source = Path(__file__).read_text("utf-8")
    for page in (ROOT / "docs/guides").glob("*.md"):
        assert f'follow("docs/guides/{page.name}"' in source


def test_the_readme(follow, photos):
    follow("README.md", steps=30)
    assert "<canvas" in Path("scene.html").read_text("utf-8")
    assert Path("runs/demo-points/preview.png").exists()


def test_the_object_guide(follow, photos):
    follow("docs/guides/object.md", steps=150)
    solid = trimesh.load("object.stl")
    assert solid.is_watertight and solid.extents[2] == pytest.approx(120, rel=0.01)
    assert trimesh.load("object.glb", force="mesh").visual.material.baseColorTexture is not None


def test_the_place_guide(follow):
    pytest.importorskip("pycolmap")
    pytest.importorskip("pyproj")
    frames = [corner_photo(camera) for camera in arc(6)]
    write_video((np.dstack([frame] * 3) for frame in frames), 6, Path("walk.mp4"))
    for number, (camera, frame) in enumerate(zip(arc(6), frames, strict=True)):
        east, north, up = 20 * camera.position  # metres from 0° N, 3° E
        gps = {1: "N", 2: (0, 0, north / 30.7), 3: "E", 4: (3, 0, east / 30.9), 6: up}
        save(Path(f"flight/{number}.jpg"), frame, quality=95, exif=tagged(gps=gps))
    for number, camera in enumerate(walk(24)[:5]):
        panorama = blotchy(places(camera, sphere_rays(200)))
        save(Path(f"panoramas/{number}.jpg"), panorama, quality=95, xmp=ELEMENT)
    follow("docs/guides/place.md", steps=10)
    assert Path("map.tfw").exists() and len(recon.load_splats("site/lod-meta.json")) > 0
    assert b"equirectangular" in Path("room-360.mp4").read_bytes()


def test_the_guide_to_your_own_code(follow, still_life):
    shutil.copytree(still_life, "scenes/demo")
    names = follow("docs/guides/own-code.md", steps=130)

    def colourfulness(field):
        return field.render(names["baseline"].test_cameras["test_000"], (1, 1, 1)).color.std(-1).mean()

    assert colourfulness(names["with_loss"].field) < colourfulness(names["baseline"].field) / 2
    assert (names["with_strategy"].field.gaussians.means[:, 0] > 0).float().mean() > 0.55
    before = names["with_loss"].field.gaussians.sh_dc.std(-1).mean()
    assert names["gaussians"].sh_dc.std(-1).mean() > before


def test_troubleshooting(follow, photos, still_life):
    follow("docs/troubleshooting.md", steps=100)
    made = np.asarray(Image.open("photos/masks/train_003.png"))
    true = np.asarray(Image.open(still_life / "train/train_003.png"))[..., 3] > 127
    assert (made & true).sum() / (made | true).sum() > 0.8
    assert recon.load_run("runs/masked").scene().train[0].photo().pixels[0, 0, 3] == 0
