"""Slurm, through its own commands. Only text forms that 22.05 and current releases share are read."""
