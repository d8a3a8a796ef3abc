import subprocess
import sys
from unittest import mock

import pytest
import torch

from recon import cpu, cuda
from recon.kernels import use_backend
from recon.kernels.dispatch import launch, with_twin
from recon.kernels.structs import pack

EACH_FIRST = """
import importlib, sys
for first in ("cpu", "cuda", "kernels"):
    importlib.import_module(f"recon.{first}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "recon"]:
        del sys.modules[name]
"""


def test_any_of_the_kernels_packages_can_be_imported_first():
    subprocess.run([sys.executable, "-c", EACH_FIRST], check=True)


def test_the_twin_runs_where_there_are_no_kernels():
    operation = with_twin(lambda rows, values: "twin")(lambda rows, values: "kernels")
    rows, values = torch.arange(2), torch.zeros(2)
    assert operation(rows, values) == operation(rows, values=values) == "kernels"
    assert operation(rows, values.double()) == operation(rows, values.to("meta")) == "twin"
    with use_backend("reference"):
        assert operation(rows, values) == "twin"


def test_a_launch_goes_to_its_device_and_a_gpu_gets_enough_blocks():
    on_cpu, on_gpu = (pack("AdamArgs", torch.device(device)) for device in ("cpu", "cuda"))
    size = cuda.block_size("adam")
    with mock.patch.object(cpu, "run") as run, mock.patch.object(cuda, "launch") as queue:
        for arguments in (on_cpu, on_gpu):
            launch("adam", "adam_flat", arguments, threads=size + 1)
        with pytest.raises(TypeError, match="threads or of blocks"):
            launch("adam", "adam_flat", on_gpu)
    run.assert_called_once_with("adam", "adam_flat", on_cpu)
    queue.assert_called_once_with("adam", "adam_flat", on_gpu, 2, size)
