"""Running the agent in Kubernetes pods."""
