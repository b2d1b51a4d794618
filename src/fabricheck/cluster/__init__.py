"""The only code that talks to Kubernetes, Slurm and the fabric's tools."""
