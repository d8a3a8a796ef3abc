"""Depth maps: finding and reading them, checking them against the poses, and the points that they give."""
