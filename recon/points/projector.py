"""The first stage of rasterizing: Gaussians to splats, and their gradients back."""

import math

import torch
from torch import Tensor

from recon import cuda
from recon.data.camera import Camera
from recon.kernels.dispatch import backend_for, launch
from recon.kernels.structs import pack
from recon.kernels.variables import Varying, current, derived
from recon.kernels.workspace import Workspace
from recon.points import reference
from recon.points import splats as s
from recon.points.gaussians import Gaussians
from recon.points.lens import camera_arguments, camera_values


class Projection:
    """One camera's `splats`, which live in the workspace.

    `values`, from `camera_values`, stand in for the camera's own. `backward` gives their gradient, if needed.
    """

    def __init__(
        self,
        gaussians: Gaussians,
        camera: Varying[Camera],
        workspace: Workspace,
        degree: int = 3,
        blur: Varying[float] | None = None,
        values: Tensor | None = None,
        antialiased: bool = False,
    ) -> None:
        self._gaussians, self.camera = gaussians, current(camera)
        blur = s.screen_blur(antialiased) if blur is None else blur
        self._by_camera = values is not None and values.requires_grad
        self._backend = backend_for(gaussians.means)
        if self._backend == "reference":
            self._values = (camera_values(self.camera) if values is None else values.detach()).to(
                gaussians.means
            )
            self._values.requires_grad_()
            self._options = degree, current(blur), antialiased
            with torch.no_grad():
                self.splats = reference.project(gaussians, self.camera, self._values, *self._options)
            return
        self.splats, device = workspace.take("splats", len(gaussians), s.SPLAT_SIZE), workspace.device
        self._arguments = pack(
            "ProjectArgs",
            device,
            camera=derived(camera, lambda camera: camera_arguments(camera, values, device)),
            **gaussians.tensors(),
            splats=self.splats,
            count=len(gaussians),
            degree=degree,
            antialiased=antialiased,
            blur=blur,
        )
        launch("project", "project", self._arguments, threads=len(gaussians))

    def backward(
        self,
        d_splats: Tensor,
        seen: Tensor,
        gradients: Gaussians,
        statistics: Tensor | None = None,
        size_exponent: float = 1.0,
    ) -> Tensor | None:
        """Adds to the `seen` rows of `gradients` and `statistics`, and returns the gradient of `values`."""
        if self._backend == "reference":
            d_values = self._reference_backward(d_splats, seen, gradients)
            if statistics is not None:
                self._reference_statistics(d_splats, seen, statistics, size_exponent)
            return d_values.cpu().double() if self._by_camera else None
        runs = math.ceil(len(seen) / s.CAMERA_RUN)
        d_camera = d_splats.new_zeros(runs, s.CAMERA_VALUES) if self._by_camera else None
        arguments = pack(
            "ProjectBackwardArgs",
            seen.device,
            forward=self._arguments,
            d_splats=cuda.aligned(d_splats),
            seen=seen,
            gradients=pack("GaussianArgs", seen.device, **gradients.tensors()),
            statistics=statistics,
            d_camera=d_camera,
            size_exponent=size_exponent,
        )
        own_kernel = self._by_camera and self._backend == "cuda"  # which needs more registers
        kernel = "project_backward_to_camera" if own_kernel else "project_backward"
        launch("project", kernel, arguments, threads=len(self.splats))
        return None if d_camera is None else d_camera.sum(0).to("cpu", torch.float64)

    @torch.enable_grad()
    def _reference_backward(self, d_splats: Tensor, seen: Tensor, gradients: Gaussians) -> Tensor:
        leaves = self._gaussians.map(lambda tensor: tensor.detach()[seen].requires_grad_())
        splats = reference.project(leaves, self.camera, self._values, *self._options)
        *parts, d_values = torch.autograd.grad(
            splats, [*leaves.tensors().values(), self._values], d_splats[seen]
        )
        for total, part in zip(gradients.tensors().values(), parts, strict=True):
            total[seen] += part
        return d_values

    def _reference_statistics(
        self, d_splats: Tensor, seen: Tensor, statistics: Tensor, exponent: float
    ) -> None:
        camera = self.camera
        pixels = math.sqrt(camera.width * camera.height)
        splats, d_splats, rows = self.splats[seen], d_splats[seen], statistics[seen]
        rows[:, s.ERROR_SUM] += (
            d_splats[:, s.ERROR] * (splats[:, s.P : s.R + 1].norm(dim=1) * pixels) ** exponent
        )
        rows[:, s.WEIGHT_SUM] += d_splats[:, s.WEIGHT] / pixels**2
        rows[:, s.VIEWS] += 1
        rows[:, s.REACH_SUM] += splats[:, s.REACH_X :].amax(1) / pixels
        statistics[seen] = rows
