"""Estimates poses from photos or a video, through pycolmap."""
