"""The table of splats that projection hands to blending. recon/kernels/splat.h defines its columns."""

X, Y, P, Q, R, LOG_OPACITY, RED, GREEN, BLUE, DEPTH, REACH_X, REACH_Y, SPLAT_SIZE = range(13)
ERROR, WEIGHT = REACH_X, REACH_Y  # what these columns hold in a splat's gradient
ERROR_SUM, WEIGHT_SUM, VIEWS, REACH_SUM, STATISTICS = range(5)  # the columns that densification reads

BLUR = 0.3  # px²
MAX_ALPHA = 0.99
MIN_ALPHA = 1 / 255
MIN_TRANSMITTANCE = 1e-4
