"""Radiance fields from posed photos."""
