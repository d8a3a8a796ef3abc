"""LPIPS (Zhang et al., 2018), version 0.1 on VGG-16."""

from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution

import torch
from torch import Tensor
from torch.nn.functional import conv2d, max_pool2d, normalize

from recon.errors import InputError
from recon.extras import import_extra, missing_extra

NETWORK = "timm/vgg16.tv_in1k"  # torchvision's weights, on the Hugging Face hub
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # the numbers of its convolutions
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of its training images
SMALLEST_SIDE = 2 ** (len(STAGES) - 1)


class Lpips:
    def __init__(self, network: dict[str, Tensor], channel_weights: list[Tensor]) -> None:
        self._network, self._channel_weights = network, channel_weights

    @classmethod
    def pretrained(cls) -> "Lpips":
        """The channels' weights are read from the authors' package, whose own code needs torchvision."""
        hub, safetensors = import_extra("huggingface_hub", "lpips"), import_extra("safetensors", "lpips")
        try:
            file = distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
        except PackageNotFoundError:
            raise missing_extra("lpips", "lpips") from None
        learnt = torch.load(str(file), "cpu", weights_only=True)
        with safetensors.safe_open(hub.hf_hub_download(NETWORK, "model.safetensors"), "pt") as stored:
            names = (
                f"features.{number}.{kind}"
                for stage in STAGES
                for number in stage
                for kind in ("weight", "bias")
            )
            network = {name: stored.get_tensor(name) for name in names}
        return cls(network, [learnt[f"lin{stage}.model.1.weight"] for stage in range(len(STAGES))])

    @torch.no_grad()
    def __call__(self, image: Tensor, target: Tensor, ignore: Tensor | None = None) -> float:
        """Of (H, W, 3) images in [0, 1]; lower is closer. Ignored pixels are taken to match."""
        if min(image.shape[:2]) < SMALLEST_SIDE:
            raise InputError(
                f"LPIPS needs photos of at least {SMALLEST_SIDE} pixels a side. Lower --downscale."
            )
        image = image if ignore is None else torch.where(ignore.to(image.device)[..., None], target, image)
        stages = zip(self._features(image), self._features(target), self._channel_weights, strict=True)
        return sum(float(conv2d((a - b).square(), weights.to(a)).mean()) for a, b, weights in stages)

    def _features(self, image: Tensor) -> Iterator[Tensor]:
        """Each stage's, of unit length at each pixel."""
        x = ((image - image.new_tensor(MEAN)) / image.new_tensor(DEVIATION)).permute(2, 0, 1)[None]
        for stage in STAGES:
            x = x if stage is STAGES[0] else max_pool2d(x, 2)
            for number in stage:
                weight, bias = (
                    self._network[f"features.{number}.{kind}"].to(x) for kind in ("weight", "bias")
                )
                x = conv2d(x, weight, bias, padding=1).relu_()
            yield normalize(x, dim=1)
