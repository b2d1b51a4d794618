"""The rules of `lint`: what in a manifest will waste a run."""
