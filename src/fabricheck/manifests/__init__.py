"""Editing and linting users' workloads."""
