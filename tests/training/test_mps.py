"""Apple's GPU has no float64. Here it is pretended, as CUDA's is."""

import pytest
import torch

from recon.training.loop import train
from recon.training.run import load_run
from tests.cuda import pretend
from tests.training.support import SMALL

MPS = torch.device("mps", 0)


class PretendMps(pretend.PretendGpu):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        for tensor in pretend.tensors_in(result):
            assert tensor.dtype != torch.float64 or pretend.place_of(tensor) != "gpu", func.__name__
        return result

    def wait(self, name):
        pass


@pytest.mark.parametrize("model", SMALL)
@pytest.mark.usefixtures("small_recipes")
@pytest.mark.filterwarnings("ignore")
def test_a_run_trains_resumes_and_opens(configure, monkeypatch, model):
    monkeypatch.setattr(pretend, "GPU", MPS)
    monkeypatch.setattr("recon.training.devices.pick_device", lambda _: MPS)
    monkeypatch.setattr("recon.training.run.pick_device", lambda _: MPS)
    monkeypatch.setattr("recon.training.devices.synchronize", lambda _: None)
    with PretendMps():
        run = train(configure(**SMALL[model], train__steps=2))
        again = train(configure(**SMALL[model], train__steps=3), resume=True)
        color = load_run(run.folder).field.render(run.test_cameras["test_000"], run.background).color
        assert color.device == MPS
    assert again.metrics["backend"] == "reference" and again.step == 3 and color.isfinite().all()
