"""Why PyTorch cannot use an NVIDIA card that the machine has."""

import re

import torch

from recon.cuda import driver
from recon.cuda.errors import CudaError

_WHEELS = "see pytorch.org/get-started"
_NO_CARD = ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_STUB_LIBRARY")  # or one that is hidden on purpose


def why_unusable(index: int) -> str | None:
    """The cause and its cure. None if the card can be used, or if there is none."""
    return _why_unsupported(index) if torch.cuda.is_available() else _why_unseen()


def _why_unseen() -> str | None:
    try:
        name, newest = driver.first_card()
    except OSError:
        return None
    except CudaError as error:
        if str(error) in _NO_CARD:
            return None
        return f"NVIDIA's driver does not start ({error}). Restart the machine, or install the driver again."
    runs = "{}.{}".format(*newest)
    if torch.version.cuda is None:
        return (
            f"PyTorch {torch.__version__} is built without CUDA, and cannot use the {name}. "
            f"Install a build for CUDA {runs} or older; {_WHEELS}."
        )
    if int(torch.version.cuda.partition(".")[0]) > newest[0]:
        return (
            f"The {name}'s driver runs CUDA {runs} at most, and PyTorch is built for {torch.version.cuda}. "
            f"Update the driver, or install a build for CUDA {newest[0]}; {_WHEELS}."
        )
    return (
        f"PyTorch, built for CUDA {torch.version.cuda}, does not find the {name}, whose driver runs {runs}. "
        f"Update the driver, or install PyTorch again; {_WHEELS}."
    )


def _why_unsupported(index: int) -> str | None:
    """Machine code runs on later cards of its own generation, and PTX on all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # AMD's builds
        return None
    card = torch.cuda.get_device_capability(index)
    earlier = [(kind, int(major)) for kind, major, minor in built if (int(major), int(minor)) <= card]
    if any(kind == "compute" or major == card[0] for kind, major in earlier):
        return None
    age = "a newer" if earlier else "an older"
    return (
        f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} "
        f"(sm_{card[0]}{card[1]}). Install a build for {age} CUDA; {_WHEELS}."
    )
