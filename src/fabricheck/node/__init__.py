"""One node's probes, adapter selection, NCCL settings and their rules."""
