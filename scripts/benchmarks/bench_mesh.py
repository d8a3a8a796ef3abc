"""Exports a run's textured mesh, runs the glTF validator, and scores three.js's pictures of it.

Fails past 100,000 faces, 10 MB or 120 CPU-seconds, on any error of the validator's, or under 26 dB. Those are
the targets for lego. It needs Chromium, Node.js, playwright and two npm packages:

  npm install --prefix tools three gltf-validator
  python scripts/benchmarks/bench_mesh.py runs/lego --tools tools
"""

import argparse
import base64
import io
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from urllib.parse import urlparse

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import Route, sync_playwright

from recon import Camera, load_run
from recon.cli import main as recon
from recon.field.protocol import Color
from recon.training.metrics import psnr

MOST_FACES, MOST_MB, MOST_SECONDS, LEAST_PSNR = 100_000, 10, 120, 26
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then((report) => console.log(JSON.stringify(report)));
"""
PAGE = """<script type="importmap">{"imports": {"three": "/three/build/three.module.js"}}</script>"""
LOAD = """async (background) => {
  const THREE = await import("three");
  const { GLTFLoader } = await import("/three/examples/jsm/loaders/GLTFLoader.js");
  const { scene } = await new GLTFLoader().loadAsync("/mesh.glb");
  const renderer = new THREE.WebGLRenderer({ antialias: true });
  renderer.setClearColor(new THREE.Color().setRGB(...background, THREE.SRGBColorSpace));
  window.draw = ([width, height, pose, frustum]) => {
    const camera = new THREE.PerspectiveCamera();
    camera.projectionMatrix.makePerspective(...frustum);
    camera.applyMatrix4(new THREE.Matrix4().set(...pose));
    renderer.setSize(width, height);
    renderer.render(scene, camera);
    return renderer.domElement.toDataURL();
  };
}"""


def validated(path: Path, tools: Path) -> dict:
    printed = subprocess.run(
        ["node", "-e", VALIDATE, path.resolve()], cwd=tools, capture_output=True, check=True
    )
    return json.loads(printed.stdout)


def drawn(
    path: Path, cameras: list[Camera], background: Color, distance: float, tools: Path
) -> Iterator[Image.Image]:
    """With no lights. Every request of the page is answered from here, and none reaches a network."""

    def answer(route: Route) -> None:
        name = urlparse(route.request.url).path[1:]
        if name:
            route.fulfill(path=path if name == "mesh.glb" else tools / "node_modules" / name)
        else:
            route.fulfill(body=PAGE, content_type="text/html")

    with sync_playwright() as playwright:
        arguments = [*QUIET, "--enable-unsafe-swiftshader"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        page.route("**/*", answer)
        page.goto("http://127.0.0.1/")
        page.evaluate(LOAD, list(background))
        for camera in cameras:
            if camera.lens.kind != "pinhole":
                sys.exit("three.js draws pinhole cameras only.")
            near, far = distance / 20, distance * 20
            left, right = (near * (x - camera.cx) / camera.fx for x in (0, camera.width))
            top, bottom = (near * (camera.cy - y) / camera.fy for y in (0, camera.height))
            pose = (camera.world_from_camera * [1, -1, -1, 1]).ravel().tolist()
            view = [camera.width, camera.height, pose, [left, right, top, bottom, near, far]]
            encoded = page.evaluate("(view) => draw(view)", view).partition(",")[2]
            yield Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--tools", type=Path, required=True, help="the folder that holds node_modules")
    parser.add_argument("--keep", type=Path, help="a folder for the mesh and its pictures")
    args, export_flags = parser.parse_known_args()
    run, scores = load_run(args.run), []
    scene = run.scene()
    with TemporaryDirectory() as scratch:
        path, start = Path(args.keep or scratch, "mesh.glb"), time.process_time()
        if status := recon(["export", str(args.run), "--overwrite", "-o", str(path), *export_flags]):
            sys.exit(status)
        seconds, megabytes = time.process_time() - start, path.stat().st_size / 1e6
        report = validated(path, args.tools)
        cameras = [scene.transform.to_input(view.camera) for view in scene.test]
        pictures = drawn(path, cameras, run.background, 1 / run.transform.scale, args.tools)
        for number, (view, picture) in enumerate(zip(scene.test, pictures, strict=True)):
            picture.save(path.with_name(f"{number:03}.png"))
            photo = view.photo()
            scores.append(
                psnr(torch.from_numpy(np.array(picture)) / 255, photo.composite(run.background), photo.ignore)
            )
    faces, issues = report["info"]["totalTriangleCount"], report["issues"]
    print(f"{faces:,} faces, {megabytes:.2f} MB, exported in {seconds:.0f} CPU-seconds")
    print(f"The validator finds {issues['numErrors']} errors and {issues['numWarnings']} warnings.")
    print(f"three.js scores {fmean(scores):.2f} dB on {len(scores)} test views.")
    too_costly = faces > MOST_FACES or megabytes > MOST_MB or seconds >= MOST_SECONDS
    sys.exit(too_costly or issues["numErrors"] > 0 or fmean(scores) < LEAST_PSNR)


if __name__ == "__main__":
    main()
