"""The node suite's rules."""
