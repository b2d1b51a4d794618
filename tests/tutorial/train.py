"""The tutorial's training job. Its last rank hangs in its data loader once the file `hang` exists."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])


def load_batch():
    time.sleep(600 if RANK == RANKS - 1 and Path("hang").exists() else 0.1)
    return torch.ones(1024)


def train():
    first_host = Path("safe.txt").read_text().split()[0]
    dist.init_process_group("gloo", f"tcp://{first_host}:29500", rank=RANK, world_size=RANKS)
    dist.barrier()
    if RANK == 0:
        print(f"training on {RANKS} hosts", flush=True)
    while True:
        batch = load_batch()
        dist.all_reduce(batch)


train()
