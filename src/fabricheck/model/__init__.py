"""What every other package shares. Standard library only."""
