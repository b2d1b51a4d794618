"""The reference training job: a small digit classifier under DistributedDataParallel."""
