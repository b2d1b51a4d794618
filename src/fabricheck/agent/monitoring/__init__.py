"""Shared directories and experiment trackers, as a compute node sees them."""
