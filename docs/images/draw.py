"""Draws the pictures of the README and the guides from ray-traced scenes. It needs Chromium.

From the checkout: python -m docs.images.draw FOLDER [PICTURE ...]
Scenes, runs and exports that FOLDER already holds are used again.
The map needs the photos of OpenDroneMap/odm_data_seneca in FOLDER/flight.
"""

import io
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import Page, sync_playwright

import recon
from recon.cli import main as command
from recon.demo.scene import TABLE_RADIUS, _pose, still_life, write_demo_scene
from recon.demo.shapes import Box
from recon.demo.tracer import Tracer
from recon.export.pictures import to_bytes
from scripts.benchmarks.bench_subject import TABLE_HALF_SIZE, TABLE_TOP, cloth

HERE = Path(__file__).resolve().parent
SIDE, BACKDROP, CAPTION = 512, (214, 210, 202), 36
RINGS = {14: 24, 32: 24, 55: 16}  # photos at each elevation
SHOWN = "024"  # a test view


def made(path: str, line: str) -> Path:
    if not Path(path).exists() and command(line.split()):
        raise SystemExit(f"Failed: recon {line}")
    return Path(path)


def photos() -> Path:
    if not (folder := Path("photos")).exists():
        solids, position = still_life(), np.array([[0], [0], [TABLE_TOP - TABLE_HALF_SIZE[2]]], np.float32)
        table = replace(solids[0], shape=Box(TABLE_HALF_SIZE), position=position, texture=cloth)
        tracer, focal = Tracer([*solids, table], TABLE_RADIUS, 224), SIDE / 2 / math.tan(math.radians(20))
        spots = [((i + tilt / 50) / count, tilt) for tilt, count in RINGS.items() for i in range(count)]
        folder.mkdir()
        for number, (turn, tilt) in enumerate(spots):
            cutout = tracer.photograph(_pose(math.tau * turn, math.radians(tilt)), focal, SIDE)
            photo = Image.alpha_composite(Image.new("RGBA", (SIDE, SIDE), BACKDROP), Image.fromarray(cutout))
            photo.convert("RGB").save(folder / f"{number:03}.jpg", quality=95)
    return folder


def object_run() -> Path:
    line = f"train {photos()} --set train.geometry=true train.steps=3000 output=runs/object --resume"
    return made("runs/object/metrics.json", line).parent


def exported(name: str, flags: str) -> Path:
    return made(name, f"export {object_run()} {flags} --output {name}")


@contextmanager
def window(url: str, width: int, height: int) -> Iterator[Page]:
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route(re.compile(r"https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        page.goto(url)
        yield page


def screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def mesh_picture(path: Path) -> Image.Image:
    """Points on the mesh, drawn from far to near. One with no texture is shaded."""
    mesh, side = trimesh.load(path, force="mesh"), 2 * SIDE
    if textured := path.suffix == ".glb":
        mesh.apply_transform(trimesh.transformations.rotation_matrix(math.pi / 2, (1, 0, 0)))
    random = np.random.default_rng(0)
    faces = random.choice(len(mesh.faces), 8_000_000, p=mesh.area_faces / mesh.area)
    corners, shares = mesh.faces[faces], random.dirichlet((1, 1, 1), len(faces)).astype(np.float32)

    def blended(values: np.ndarray) -> np.ndarray:
        return np.einsum("nc,ncv->nv", shares, np.asarray(values, np.float32)[corners])

    pose = _pose(0, math.radians(28))
    places = blended((mesh.vertices - mesh.bounds.mean(0)) / mesh.extents.max()) @ pose[:3, :3]
    if textured:
        texture = mesh.visual.material.baseColorTexture
        colors = trimesh.visual.uv_to_color(blended(mesh.visual.uv), texture)[:, :3]
    else:
        light = (mesh.face_normals @ pose[:3, :3] @ (-0.45, 0.5, 0.74)).clip(0)[faces, None]
        colors = (0.3 + 0.7 * light) * (215, 220, 230)
    x, y = (side * (0.5 + (1.6, -1.6) * places[:, :2] / (1.8 - places[:, 2:]) - (0, 0.1))).astype(int).T
    order, picture = places[:, 2].argsort(), np.full((side, side, 3), 255, np.uint8)
    picture[y[order].clip(0, side - 1), x[order].clip(0, side - 1)] = colors[order]
    return Image.fromarray(picture).reduce(2)


def row(panels: dict[str, Image.Image], side: int) -> Image.Image:
    sheet = Image.new("RGB", (side * len(panels), side + CAPTION), "white")
    for number, (caption, panel) in enumerate(panels.items()):
        sheet.paste(panel.resize((side - 4, side - 4), Image.Resampling.LANCZOS), (number * side + 2, 2))
        place = ((number + 0.5) * side, side + 4)
        ImageDraw.Draw(sheet).text(place, caption, (60, 60, 66), ImageFont.load_default(20), anchor="ma")
    return sheet


def meshes() -> dict[str, Image.Image]:
    return {
        "mesh (.glb)": mesh_picture(exported("object.glb", "--subject --upright")),
        "solid to print (.stl)": mesh_picture(exported("object.stl", "--height 12cm")),
    }


def results() -> Image.Image:
    file = exported("object.html", "--subject --clean --upright --max-mb 5")
    with window(file.resolve().as_uri(), SIDE, SIDE) as page:
        page.get_by_text("Drag to turn").wait_for()
        page.wait_for_timeout(3000)
        shown = screenshot(page)
    photo = Image.open(photos() / f"{SHOWN}.jpg")
    return row({"one of 64 photos": photo, "page in a browser (.html)": shown} | meshes(), 380)


def object_photos() -> Image.Image:
    return row({name: Image.open(photos() / name) for name in map("{:03}.jpg".format, range(2, 64, 11))}, 220)


def object_subject() -> Image.Image:
    panels = {}
    for caption, name, flags in ("the whole scene", "whole", ""), ("--subject", "subject", "--subject"):
        line = f"render {object_run()} {flags} --radius 7 --elevation 20 --frames 1 --output {name}"
        panels[caption] = Image.open(made(name, line) / "color/00000.png")
    return row(panels, 440)


def object_mesh() -> Image.Image:
    return row(meshes(), 440)


def viewer() -> Image.Image:
    line = [sys.executable, "-m", "recon", "view", str(object_run()), "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for said in server.stdout if (found := re.search(r"http://127\S+", said)))
            with window(url, 1200, 700) as page:
                page.get_by_text(" ms").wait_for()
                page.mouse.move(400, 350)
                for _ in range(6):
                    page.mouse.wheel(0, 300)
                page.wait_for_timeout(10_000)
                page.add_style_tag(content=".mantine-Notifications-root { display: none }")
                return screenshot(page)
        finally:
            server.terminate()


def place_map() -> Image.Image:
    made("runs/flight/metrics.json", "train flight --set output=runs/flight --resume")
    file = made("map.tif", "render runs/flight --orthophoto --output map.tif")
    ground = Image.open(file).convert("RGBA")
    ground.thumbnail((1000, 1000), Image.Resampling.LANCZOS)
    return Image.alpha_composite(Image.new("RGBA", ground.size, "white"), ground).convert("RGB")


def own_code() -> Image.Image:
    if not Path("runs/one-side").exists():
        write_demo_scene(Path("scenes/demo"))
        guide = (HERE.parent / "guides/own-code.md").read_text("utf-8")
        exec("".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), {})
    panels = {}
    for name in ("baseline", "grey"):
        run = recon.load_run(f"runs/{name}")
        color = run.field.render(run.test_cameras["test_000"], run.background).color
        panels[name] = Image.fromarray(to_bytes(color))
    return row(panels, 324)


PICTURES = results, object_photos, object_subject, object_mesh, viewer, place_map, own_code

if __name__ == "__main__":
    folder, *chosen = sys.argv[1:]
    os.environ["RECON_SUBJECT_MODEL"] = "none"
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    for draw in PICTURES:
        if (name := draw.__name__.replace("_", "-")) in chosen or not chosen:
            draw().save(HERE / f"{name}.jpg", quality=85, optimize=True)
