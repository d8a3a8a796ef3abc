"""The table of splats that projection hands to blending. recon/kernels/splat.h defines its columns."""

from recon.errors import InputError

X, Y, P, Q, R, LOG_OPACITY, RED, GREEN, BLUE, DEPTH, REACH_X, REACH_Y, SPLAT_SIZE = range(13)
ERROR, WEIGHT = REACH_X, REACH_Y  # what these columns hold in a splat's gradient
ERROR_SUM, WEIGHT_SUM, VIEWS, REACH_SUM, STATISTICS = range(5)  # the columns that densification reads

BLUR = 0.3  # px²
MAX_ALPHA = 0.99
MIN_ALPHA = 1 / 255
MIN_TRANSMITTANCE = 1e-4


def check_pair_count(pairs: int) -> None:
    if pairs >= 2**31:
        raise InputError(
            f"this view needs {pairs:,} pairs of a Gaussian and a tile, and the limit is 2³¹; "
            "lower points.max_points or raise scene.downscale"
        )
