import ctypes
import subprocess

import pytest
import torch

from recon.cpu.build import compiler
from recon.cuda.compiler import compile_source
from recon.kernels import backend_for, use_backend
from recon.kernels.cache import PACKAGE
from recon.kernels.constants import constants
from recon.kernels.structs import declarations, layout, pack

CPU = torch.device("cpu")


def layout_assertions(with_offsets):
    lines = [f'#include "kernels/{header.name}"' for header, _ in declarations().values()]
    for name in declarations():
        ctype = layout(name).ctype
        lines.append(f"static_assert(sizeof({name}) == {ctypes.sizeof(ctype)});")
        for member, kind in ctype._fields_:
            lines.append(f"static_assert(sizeof({name}::{member}) == {ctypes.sizeof(kind)});")
            if with_offsets:
                lines.append(
                    f"static_assert(__builtin_offsetof({name}, {member}) == {getattr(ctype, member).offset});"
                )
    return "\n".join(lines)


def test_every_struct_is_laid_out_as_the_compiler_does():
    assert "AdamArgs" in declarations()
    command = [*compiler(), "-std=c++17", "-fsyntax-only", f"-I{PACKAGE}", "-xc++", "-"]
    result = subprocess.run(command, input=layout_assertions(True), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_nvrtc_reads_every_header_and_agrees_on_sizes(tmp_path):
    (source := tmp_path / "layouts.cu").write_text(layout_assertions(False))
    assert compile_source(source, "compute_75")[0]


@pytest.mark.parametrize(
    "tensor",
    [torch.zeros(2).double(), torch.zeros(2, 2).T, torch.zeros(2, device="meta"), torch.zeros(1).expand(2)],
)
def test_a_tensor_that_a_kernel_would_misread_is_refused(tensor):
    with pytest.raises(
        ValueError, match=r"AdamArgs\.param must be a contiguous torch\.float32 tensor on cpu"
    ):
        pack("AdamArgs", CPU, param=tensor)


def test_a_misspelt_member_is_refused():
    with pytest.raises(AttributeError, match="widht"):
        pack("AdamArgs", CPU, widht=3)


def test_only_outputs_count_as_written():
    param, grad = torch.zeros(2), torch.zeros(2)
    with torch.inference_mode():
        unversioned = torch.zeros(2)
    pack("AdamArgs", CPU, param=param, grad=grad, exp_avg=unversioned).mark_written()
    assert (param._version, grad._version) == (1, 0)


def test_choice_of_back_end():
    assert backend_for(torch.zeros(1)) == "cpu"
    assert backend_for(torch.zeros(1).double()) == backend_for(torch.zeros(1, device="meta")) == "reference"
    with use_backend("reference"):
        assert backend_for(torch.zeros(1)) == "reference"
    with pytest.raises(ValueError, match="reference, cpu, cuda"), use_backend("gpu"):
        pass


@pytest.mark.parametrize("source", sorted(PACKAGE.glob("cuda/*.cu")), ids=lambda source: source.name)
def test_python_reads_every_constant_as_the_compiler_does(source, tmp_path):
    values = vars(constants(f"cuda/{source.name}"))
    checks = [
        f"static_assert({name} == {value}{'f' * isinstance(value, float)});" for name, value in values.items()
    ]
    assert "THREADS" in values
    (copy := tmp_path / source.name).write_text(
        "\n".join([source.read_text(encoding="utf-8"), *checks]), "utf-8"
    )
    assert compile_source(copy, "compute_75")[0]
