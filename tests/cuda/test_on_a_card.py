"""What users do, on a real GPU. The emulator cannot show PyTorch's CUDA operators, the driver or races."""

import json

import pytest
import torch

from recon import load_settings, train
from recon.cli import main
from recon.demo.scene import write_demo_scene

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

MODELS = ["points", "voxel"]
REFINED = {f"refine.{name}": True for name in ("poses", "lens", "exposure", "outliers")}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    write_demo_scene(folder, size=64, train_views=24, test_views=2)
    return folder


@pytest.fixture
def configure(scene, tmp_path):
    def settings(model, choices=None):
        common = {"model": model, "scene.path": scene, "output": tmp_path / "run", "train.steps": 500}
        return load_settings(None, common | (choices or {}))

    return settings


@pytest.mark.parametrize(
    ("model", "choices", "least_psnr"),
    [
        *((model, {}, 24) for model in MODELS),
        *((model, REFINED, 22) for model in MODELS),
        *((model, {"train.geometry": True}, 22) for model in MODELS),
        *((model, {"scene.max_train_views": 6}, 15) for model in MODELS),
        *((model, {"train.batches_per_step": 2}, 24) for model in MODELS),
        *((model, {"optimizer.name": "adam"}, 20) for model in MODELS),
        ("points", {"points.preset": "3dgs"}, 11),
        ("points", {"points.antialiased": True}, 24),
        ("points", {"points.start": "random"}, 22),
        ("voxel", {"voxel.preset": "dvgo", "voxel.resolution": 48}, 15),
        ("voxel", {"voxel.shading": "rays"}, 24),
        ("voxel", {"voxel.shading": "harmonics"}, 24),
        ("voxel", {"voxel.kind": "unbounded"}, 20),
    ],
    ids=str,
)
def test_trains(configure, model, choices, least_psnr):
    metrics = train(configure(model, choices)).metrics
    print(f"PSNR {metrics['psnr']:.2f}")
    assert metrics["backend"] == "cuda"
    assert metrics["psnr"] > least_psnr


@pytest.mark.parametrize("model", MODELS)
def test_trains_on_depth_maps(configure, model, tmp_path):
    write_demo_scene(tmp_path / "scene", size=64, train_views=12, test_views=2, depth=["train"])
    metrics = train(configure(model, {"scene.path": tmp_path / "scene"})).metrics
    print(f"PSNR {metrics['psnr']:.2f}")
    assert metrics["psnr"] > 18


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_goes_on_on_either_device(configure, model, first, second):
    short = train(configure(model, {"train.steps": 100, "train.device": first})).metrics
    longer = train(configure(model, {"train.steps": 400, "train.device": second}), resume=True).metrics
    assert (longer["backend"], longer["steps"]) == (second, 400)
    assert longer["psnr"] > short["psnr"]


@pytest.mark.parametrize("model", MODELS)
def test_the_cpu_scores_a_run_alike(configure, model, tmp_path):
    run = train(configure(model))
    assert main(["eval", str(run.folder), "--device", "cpu", "--json", str(tmp_path / "cpu.json")]) == 0
    assert json.loads((tmp_path / "cpu.json").read_text())[0]["psnr"] == pytest.approx(
        run.metrics["psnr"], abs=0.02
    )


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "command",
    [
        "render --frames 2 --output frames",
        "export --as cloud --output cloud.ply",
        "export --as mesh --output mesh.ply",
        "export --as splats --upright --subject --clean --output splats.sog",
    ],
)
def test_outputs(configure, model, command, tmp_path, monkeypatch):
    folder, (name, *options) = train(configure(model)).folder, command.split()
    monkeypatch.chdir(tmp_path)
    assert main([name, str(folder), *options]) == 0
    assert sum(path.stat().st_size for path in tmp_path.glob(options[-1] + "/*" * (name == "render"))) > 1000
