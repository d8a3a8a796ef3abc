"""The first stage of rasterizing: Gaussians to splats, and their gradients back."""

import math

import torch
from torch import Tensor

from recon import cpu, cuda
from recon.data.camera import Camera
from recon.kernels import backend_for
from recon.kernels.structs import Arguments, pack
from recon.kernels.workspace import Workspace
from recon.points import reference
from recon.points import splats as s
from recon.points.gaussians import Gaussians
from recon.points.lens import camera_arguments


class Projection:
    """One camera's `splats`, which live in the workspace."""

    def __init__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        workspace: Workspace,
        degree: int = 3,
        blur: float = s.BLUR,
    ) -> None:
        self._inputs = gaussians, camera, degree, blur
        self._backend = backend_for(gaussians.means)
        if self._backend == "reference":
            with torch.no_grad():
                self.splats = reference.project(*self._inputs)
            return
        self.splats = workspace.take("splats", len(gaussians), s.SPLAT_SIZE)
        self._arguments = pack(
            "ProjectArgs",
            workspace.device,
            camera=camera_arguments(camera, workspace.device),
            **gaussians.tensors(),
            splats=self.splats,
            count=len(gaussians),
            degree=degree,
            blur=blur,
        )
        self._run("project", self._arguments)

    def backward(
        self,
        d_splats: Tensor,
        seen: Tensor,
        gradients: Gaussians,
        statistics: Tensor | None = None,
        size_exponent: float = 1.0,
    ) -> None:
        """Adds to the `seen` rows of `gradients` and of `statistics`."""
        if self._backend == "reference":
            self._reference_backward(d_splats, seen, gradients)
            if statistics is not None:
                self._reference_statistics(d_splats, seen, statistics, size_exponent)
            return
        arguments = pack(
            "ProjectBackwardArgs",
            seen.device,
            forward=self._arguments,
            d_splats=cuda.aligned(d_splats),
            seen=seen,
            gradients=pack("GaussianArgs", seen.device, **gradients.tensors()),
            statistics=statistics,
            size_exponent=size_exponent,
        )
        self._run("project_backward", arguments)

    def _run(self, kernel: str, arguments: Arguments) -> None:
        if self._backend == "cuda":
            cuda.launch_threads("project", kernel, arguments, len(self.splats))
        else:
            cpu.run("project", kernel, arguments)

    @torch.enable_grad()
    def _reference_backward(self, d_splats: Tensor, seen: Tensor, gradients: Gaussians) -> None:
        gaussians, camera, degree, blur = self._inputs
        leaves = gaussians.map(lambda tensor: tensor.detach()[seen].requires_grad_())
        splats = reference.project(leaves, camera, degree, blur)
        parts = torch.autograd.grad(splats, list(leaves.tensors().values()), d_splats[seen])
        for total, part in zip(gradients.tensors().values(), parts, strict=True):
            total[seen] += part

    def _reference_statistics(
        self, d_splats: Tensor, seen: Tensor, statistics: Tensor, exponent: float
    ) -> None:
        camera = self._inputs[1]
        pixels = math.sqrt(camera.width * camera.height)
        splats, d_splats, rows = self.splats[seen], d_splats[seen], statistics[seen]
        rows[:, s.ERROR_SUM] += (
            d_splats[:, s.ERROR] * (splats[:, s.P : s.R + 1].norm(dim=1) * pixels) ** exponent
        )
        rows[:, s.WEIGHT_SUM] += d_splats[:, s.WEIGHT] / pixels**2
        rows[:, s.VIEWS] += 1
        rows[:, s.REACH_SUM] += splats[:, s.REACH_X :].amax(1) / pixels
        statistics[seen] = rows
