"""Ways to start the agent on nodes and talk to it."""
