"""Installed as `sitecustomize`: one rank does SABOTAGE when it comes to the broadcast."""

import os
import signal
import sys
import time


def sabotage():
    import torch.distributed as dist

    broadcast = dist.broadcast

    def sabotaged(*arguments, **settings):
        if dist.get_rank() == 1:
            with open(os.environ["SABOTAGE_MARK"], "w") as mark:
                mark.write(str(os.getpid()))
            if name := os.environ["SABOTAGE"]:
                os.kill(os.getpid(), getattr(signal, name))
            time.sleep(600)
        return broadcast(*arguments, **settings)

    dist.broadcast = sabotaged


if "task" in sys.orig_argv:
    sabotage()
