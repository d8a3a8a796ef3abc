import torch


class CudaError(RuntimeError):
    """NVRTC or the driver refused a call."""


class DriverOutOfMemory(CudaError, torch.OutOfMemoryError):
    """The driver found no memory, even after torch had handed back its cache."""
