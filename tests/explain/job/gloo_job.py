"""A gloo job whose last rank does what the file `FOLDER/fault` says: `slow`, or `hang`. gloo_job.py FOLDER

gloo writes no dump by itself, so each rank writes one once `FOLDER/dump` exists.
"""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder = Path(sys.argv[1])


def dump_when_told():
    while not (folder / "dump").exists():
        time.sleep(0.2)
    path = Path(os.environ["TORCH_FR_DUMP_TEMP_FILE"] + os.environ["RANK"])
    path.write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    print("dumped", flush=True)


def load_batch():
    fault = (folder / "fault").read_text().strip() if (folder / "fault").exists() else ""
    is_last = dist.get_rank() == dist.get_world_size() - 1
    time.sleep({"slow": 0.4, "hang": 600}.get(fault, 0.1) if is_last else 0.1)


torch.set_num_threads(1)
dist.init_process_group("gloo")
threading.Thread(target=dump_when_told, daemon=True).start()
dist.barrier()
print("training", flush=True)
while True:
    load_batch()
    dist.all_reduce(torch.ones(1024))
