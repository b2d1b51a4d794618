"""Running the agent in a Slurm allocation."""
