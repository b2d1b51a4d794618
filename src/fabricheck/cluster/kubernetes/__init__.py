"""Talking to a Kubernetes API server. Objects are plain dictionaries, as in a manifest."""
