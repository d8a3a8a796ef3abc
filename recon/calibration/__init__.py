"""Finds and undoes the faults of a capture: loose poses and lenses, uneven exposure, and passers-by."""
