"""Measuring one pair of adapters or hosts."""
