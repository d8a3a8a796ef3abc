class CudaError(RuntimeError):
    """NVRTC or the driver refused a call."""
