"""Dense points from a few posed photos, by plane sweeps in plain PyTorch."""
