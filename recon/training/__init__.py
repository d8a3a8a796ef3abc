"""Settings, the training loop, checkpoints, TensorBoard, metrics and torch.distributed."""

__all__: list[str] = []
