"""A page on 127.0.0.1 that shows a field, finished or in training."""

from recon.viewer.live import training_callback

__all__ = ["training_callback"]
