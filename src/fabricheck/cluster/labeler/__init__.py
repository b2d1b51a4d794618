"""What `label` reads from and writes to Kubernetes nodes."""
