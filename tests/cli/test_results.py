"""`eval`, `render`, `export` and `view`, as a user calls them."""

import json
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import imageio_ffmpeg
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from recon import SceneSettings, load_run, load_scene, load_splats, save_splats
from recon.data.ply import read_points
from recon.data.splats import read_splats
from recon.points import PointField
from tests.export.helpers import real_scene

MODELS = ["points", "voxel"]


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("model", MODELS)
def test_eval_agrees_with_training_and_with_scikit_image(recon_command, small_runs, model):
    printed = recon_command("eval", folder := small_runs(model))
    scores, run = read(folder / "eval/test/scores.json"), load_run(folder)
    assert scores["psnr"] == pytest.approx(run.metrics["psnr"], abs=1e-3)
    for row, view in zip(scores["views"], run.scene().test, strict=True):
        pair = view.photo().composite(run.background), run.field.render(view.camera, run.background).color
        pair = [image.cpu().numpy() for image in pair]
        window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
        assert row["ssim"] == pytest.approx(
            structural_similarity(*pair, data_range=1, channel_axis=2, **window), abs=1e-4
        )
        assert row["psnr"] == pytest.approx(peak_signal_noise_ratio(*pair, data_range=1), abs=1e-3)
        assert f"{view.name}  {row['psnr']:.2f}  {row['ssim']:.4f}" in printed
        assert Image.open(folder / f"eval/test/{view.name}.png").width >= 3 * 40


def test_eval_compares_runs_and_a_splat_file_scores_as_its_run(recon_command, small_runs, small_capture):
    recon_command("export", small_runs("points"), "--antialiased", "-o", "trained.ply")
    sources = [small_runs("points"), "trained.ply", small_runs("voxel")]
    moved = shutil.copytree(small_capture, "moved")
    printed = recon_command("eval", *sources, "--scene", moved, "--json", "all.json", "-o", "out")
    run, splats, voxel = read("all.json")
    assert splats["psnr"] == pytest.approx(run["psnr"], abs=0.01) and voxel["model"] == "voxel"
    assert all(f"\n{source} " in printed for source in sources) and "warning" not in printed
    assert len(list(Path("out").glob("*/scores.json"))) == 3


def test_a_run_that_is_not_antialiased_is_written_as_it_was_trained(recon_command, small_capture):
    settings = ["model=points", f"scene.path={small_capture}", "output=run", "train.steps=30"]
    settings += ["points.start=random", "points.antialiased=false"]
    recon_command("train", *(word for setting in settings for word in ("--set", setting)))
    recon_command("eval", "run", "run/splats.ply", "--scene", small_capture, "--json", "both.json")
    trained = read("run/metrics.json")["psnr"]
    assert [row["psnr"] for row in read("both.json")] == pytest.approx([trained] * 2, abs=0.01)
    assert "are not" in recon_command("export", "run", "--antialiased", "-o", "a.ply", status=2)


def test_a_runs_own_ply_is_converted_for_any_viewer(recon_command, small_runs, small_capture):
    own = small_runs("points") / "splats.ply"
    recon_command("export", small_runs("points"), "--antialiased", "-o", "trained.ply")
    save_splats(replace(load_splats("trained.ply"), antialiased=False), "unheeded.ply")
    recon_command("export", small_runs("points"), "--steps", 60, "-o", "refitted.ply")
    sources = "unheeded.ply", own, "refitted.ply"
    recon_command("eval", *sources, "--scene", small_capture, "--json", "all.json", "-o", "out")
    unheeded, converted, refitted = (row["psnr"] for row in read("all.json"))
    assert not load_splats(own).antialiased and unheeded + 0.5 < min(converted, refitted)
    assert refitted != converted


def test_eval_warns_of_views_that_were_not_held_out(recon_command, small_runs, small_capture):
    other = Path(shutil.copytree(small_capture, "other"))
    shutil.copy(other / "transforms_train.json", other / "transforms_test.json")
    assert "may have trained" in recon_command("eval", small_runs("points"), "--scene", other, "-o", "out")


@pytest.mark.parametrize(("model", "path"), [("points", "orbit"), ("voxel", "cameras")])
def test_render_makes_a_video_that_moves(recon_command, small_runs, model, path):
    channels = ["--channels", "color", "depth", "alpha", "normals"]
    recon_command("render", small_runs(model), "--path", path, "--frames", 5, *channels, "-o", "a.mp4")
    about, *frames = imageio_ffmpeg.read_frames("a.mp4")
    first, _, third, _, _ = (np.frombuffer(frame, np.uint8).astype(int) for frame in frames)
    assert about["size"] == (160, 40) and np.abs(first - third).mean() > 2


@pytest.mark.parametrize("model", MODELS)
def test_a_path_file_and_depth_are_in_the_inputs_frame(recon_command, small_runs, small_capture, model):
    capture, run = read(small_capture / "transforms_test.json"), load_run(small_runs(model))
    frame = {
        "camera_to_world": capture["frames"][1]["transform_matrix"],
        "fov": np.degrees(capture["camera_angle_x"]),
    }
    Path("p.json").write_text(json.dumps({"camera_path": [frame], "render_width": 40, "render_height": 40}))
    recon_command("render", run.folder, "--path", "p.json", "--channels", "color", "depth", "-o", "out")
    expected = np.asarray(Image.open(run.folder / "renders/test/test_001.png")).astype(int)
    assert np.abs(np.asarray(Image.open("out/color/00000.png")) - expected).max() <= 1
    assert np.median((depth := np.load("out/depth/00000.npy"))[18:28, 10:30]) == pytest.approx(3.9, abs=0.7)
    surface = run.field.render_surface(run.test_cameras["test_001"])
    assert np.isclose(depth, surface.depth / run.transform.scale, rtol=1e-3).mean() > 0.99


@pytest.mark.parametrize("model", MODELS)
def test_a_panorama_has_the_ordinary_frame_in_its_middle(recon_command, small_runs, model):
    options = small_runs(model), "--frames", 1, "--elevation", 0, "--channels", "color", "depth", "normals"
    recon_command("render", *options, "-o", "flat")
    recon_command("render", *options, "--panorama", "--size", 384, 192, "-o", "round")
    flat, round_ = (np.load(f"{name}/depth/00000.npy") for name in ("flat", "round"))
    middle = round_[76:116, 172:212]
    assert np.count_nonzero(middle) == np.count_nonzero(round_)
    assert np.mean((middle > 0) == (flat > 0)) > 0.9
    assert np.median(middle[middle > 0]) == pytest.approx(np.median(flat[flat > 0]), rel=0.05)


def test_render_replaces_frames_only_when_told_to(recon_command, small_runs):
    recon_command("render", small_runs("points"), "--frames", 3, "-o", "out")
    Path("out/color/notes.txt").touch()
    assert "--overwrite" in recon_command(
        "render", small_runs("points"), "--frames", 1, "-o", "out", status=2
    )
    assert len(list(Path("out/color").iterdir())) == 4
    recon_command("render", small_runs("points"), "--frames", 1, "-o", "out", "--overwrite")
    assert sorted(path.name for path in Path("out/color").iterdir()) == ["00000.png", "notes.txt"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("options", [("-o", "a.glb"), ("--as", "cloud", "-o", "a.ply")])
def test_surfaces_lie_where_the_scene_is(recon_command, small_runs, model, options):
    recon_command("export", small_runs(model), "--resolution", 32, *options)
    scene = trimesh.load_scene(options[-1])
    points = next(iter(scene.dump())).vertices
    on_the_table = (np.hypot(points[:, 0], points[:, 1]) < 1.4) & (np.abs(points[:, 2] - 0.45) < 0.9)
    assert len(points) > 300 and on_the_table.mean() > 0.9 and np.ptp(points[:, 0]) > 1.5


def test_splats_are_exported_in_either_frame(recon_command, small_runs):
    run = load_run(small_runs("points"))
    recon_command("export", run.folder, "-o", "input.ply")
    assert Path("input.ply").read_bytes() == (run.folder / "splats.ply").read_bytes()
    assert "input = exported /" in recon_command("export", run.folder, "--normalised", "-o", "normalised.ply")
    np.testing.assert_array_equal(
        read_points(Path("normalised.ply")).positions, run.field.gaussians.means.cpu()
    )


@pytest.mark.parametrize("suffix", [".sog", ".spz", ".splat"])
def test_every_command_reads_what_export_writes(recon_command, small_runs, small_capture, suffix):
    run = load_run(small_runs("points"))
    recon_command("export", run.folder, "-o", name := "a" + suffix)
    recon_command("eval", name, "--scene", small_capture, "--json", "scores.json")
    allowed = 1.2 if suffix == ".splat" else 0.6  # it is converted too
    assert read("scores.json")[0]["psnr"] == pytest.approx(run.metrics["psnr"], abs=allowed)
    recon_command("render", name, "--frames", 1, "--size", 32, 32, "-o", "frames")
    assert np.asarray(Image.open("frames/color/00000.png")).std() > 10
    recon_command("export", name, "-o", "back.ply")
    assert len(read_points(Path("back.ply"))) == run.field.primitives
    assert len(load_scene(SceneSettings(path=small_capture, points=name)).points) == run.field.primitives


def test_a_size_limit_holds_and_its_cost_is_what_eval_finds(recon_command, small_runs, small_capture):
    printed = recon_command("export", small_runs("points"), "--max-mb", 0.01, "-o", "a.spz")
    assert 9000 < Path("a.spz").stat().st_size <= 10_000
    recon_command(
        "eval", small_runs("points"), "a.spz", "--scene", small_capture, "--json", "s.json", "-o", "out"
    )
    whole, small = (row["psnr"] for row in read("s.json"))
    assert float(re.search(r"cost (\S+) dB", printed)[1]) == pytest.approx(whole - small, abs=0.02)


def test_a_voxel_run_is_sent_as_splats(recon_command, small_runs, small_capture):
    recon_command("export", small_runs("voxel"), "--steps", 150, "-o", "a.sog")
    recon_command("eval", "a.sog", "--scene", small_capture, "--json", "scores.json")
    assert read("scores.json")[0]["psnr"] > load_run(small_runs("voxel")).metrics["psnr"] - 1.5


def test_an_upright_mesh_has_its_table_level_and_fits_its_size(recon_command, small_runs):
    options = ["--upright", "--clean", "--resolution", 48, "--max-mb", 0.1]
    recon_command("export", small_runs("voxel"), *options, "-o", "a.glb")
    mesh = trimesh.load_scene("a.glb").to_mesh()
    facing = (mesh.face_normals * mesh.area_faces[:, None]).sum(0)  # an open table faces up
    assert Path("a.glb").stat().st_size <= 100_000 and facing[1] > 0.95 * np.linalg.norm(facing)


@pytest.mark.parametrize("model", MODELS)
def test_an_orbit_is_placed_and_cropped_in_the_inputs_frame(recon_command, small_runs, model):
    orbit = ["--centre", 0, 0, 0, "--radius", 6, "--elevation", 90, "--seconds", 1, "--fps", 2]
    options = [*orbit, "--channels", "depth", "alpha"]
    recon_command("render", small_runs(model), *options, "-o", "whole")
    recon_command("render", small_runs(model), *options, "--bounds", 0, -9, -9, 9, 9, 9, "-o", "half")
    assert len(list(Path("whole/alpha").iterdir())) == 2
    whole, half = (np.asarray(Image.open(f"{name}/alpha/00000.png")) > 127 for name in ("whole", "half"))
    assert np.median(np.load("whole/depth/00000.npy")[whole]) == pytest.approx(
        6, abs=0.4
    )  # the table is at 0
    assert half.sum() / whole.sum() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("model", MODELS)
def test_the_tables_normals_are_painted_in_the_cameras_axes(recon_command, small_runs, model):
    options = ["--elevation", 30, "--frames", 1, "--channels", "normals", "--background", "black"]
    recon_command("render", small_runs(model), *options, "-o", "out")
    picture = np.asarray(Image.open("out/normals/00000.png"))[27:]
    right, up, towards = (picture[picture.any(2)] / 127.5 - 1).mean(0)
    assert abs(right) < 0.2 and up > 0.2 and towards > 0.3


def test_running_out_of_memory_names_the_cure(recon_command, small_runs, monkeypatch):
    run = small_runs("points")
    monkeypatch.setattr(PointField, "render", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Lower --size" in recon_command("render", run, "-o", "a.mp4", status=2)
    assert "out of memory" in recon_command("eval", run, "-o", "out", status=2)
    assert "out of memory" in recon_command("export", run, "-o", "a.glb", status=2)
    assert not any(Path().iterdir())


@pytest.mark.parametrize("words", ["render -o a.mp4", "eval -o out", "export -o a.ply", "view --port 0"])
def test_a_model_that_fills_the_memory_is_not_blamed_on_an_option(
    recon_command, small_runs, monkeypatch, words
):
    run, (command, *options) = small_runs("points"), words.split()
    monkeypatch.setattr(PointField, "primitives", 10**7)
    for name in (
        "points.PointField.render",
        "export.splat_writer.SplatWriter.write",
        "viewer.page.Viewer.serve",
    ):
        monkeypatch.setattr(f"recon.{name}", lambda *_: np.empty(2**60, np.uint8))
    printed = recon_command(command, run, *options, status=2)
    assert "Allow it more" in printed and not re.search("size|--resolution|--downscale", printed)


def test_our_splat_file_knows_its_vertical(small_runs):
    run = load_run(small_runs("points"))
    assert read_splats(run.folder / "splats.ply").up == pytest.approx(run.up, abs=1e-5)


def test_another_tools_splat_file_is_framed_whole(recon_command):
    dog = real_scene("splats/plush_dog.ply")
    recon_command("render", dog, "--frames", 2, "--size", 64, 64, "--channels", "alpha", "-o", "out")
    alpha = np.asarray(Image.open("out/alpha/00001.png")) > 127
    assert alpha.mean() > 0.15 and not alpha[:, [0, -1]].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval nowhere", "nowhere does not exist"),
        ("view nowhere.ply", "nowhere.ply does not exist"),
        ("render .", "no checkpoints"),
        ("render cloud.ply", "cloud.ply holds no Gaussians"),
        ("view a.spz", "a.spz does not exist"),
        ("export {points}/splats.ply --subject -o a.sog", "--scene"),
        ("export {points} -o a.spz --bounds 90 90 90 91 91 91", "holds nothing"),
        ("export {points} -o a.html --max-mb 0.001", "too little"),
        ("export {points} -o a.html --as mesh", "must end in"),
        ("render {points} --path cameras --radius 2", "shapes an orbit"),
        ("eval {points}/splats.ply", "--scene"),
        ("eval {points} --scene gone", "gone does not exist"),
        ("render {points} --path orbits", "--path orbits"),
        ("render {points} -o a.gif", ".mp4"),
        ("render {points}/splats.ply --path cameras", "--scene"),
        ("export {points} -o a.fbx", "must end in"),
        ("export {points} -o a.sog --closed", "is for a mesh"),
        ("export {points} -o a.stl --as cloud", "must end in"),
        ("eval {points} --json .", "is a folder"),
        ("eval {points} --reference gone.ply", "gone.ply does not exist"),
        ("export {points} -o cloud.ply", "--overwrite"),
        ("export {points} -o a.glb --bounds 0 0 0 -1 1 1", "--bounds"),
    ],
)
def test_a_mistake_gives_its_cure_and_writes_nothing(recon_command, small_runs, arguments, message):
    trimesh.PointCloud(np.eye(3)).export("cloud.ply")
    folders = {model: small_runs(model) for model in MODELS if model in arguments}
    assert message in recon_command(*(word.format(**folders) for word in arguments.split()), status=2)
    assert [path.name for path in Path().iterdir()] == ["cloud.ply"]


def test_view_serves_a_splat_file_until_interrupted(small_runs):
    # A shell's background jobs inherit an ignored SIGINT.
    program = "import signal, recon.cli; signal.signal(2, signal.default_int_handler); exit(recon.cli.main())"
    command = [sys.executable, "-c", program, "view", small_runs("points") / "splats.ply", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
                assert response.headers.get_content_type() == "text/html"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
