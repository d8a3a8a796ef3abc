"""Finds the object that a capture is of. Views mark its silhouette, and vote on each place in space."""
