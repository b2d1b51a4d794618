"""Run both ends of a pair in one process, since starting Python is slow in an emulated guest."""

import json
import sys
from threading import Thread

from fabricheck.agent.context import TaskContext, TaskError
from fabricheck.agent.probes import perftest
from fabricheck.agent.probes.task import run
from fabricheck.model.steps import Task

# An emulated guest can stall for the whole of the two seconds that are measured on hardware.
perftest._SECONDS = 12


def pair(device, gid):
    results, request = [], {"senders": [0, 1], "means": "perftest", "device": device, "gid": gid}

    def relay(message):
        if message["type"] == "publish":
            for context in contexts:
                context.deliver(message["key"], message["value"])
        elif message["type"] == "arrive":
            for context in contexts:
                context.deliver(message["key"], None)
        else:
            results.append(message["value"])

    def end(context):
        try:
            run(context)
        except TaskError as error:
            results.append(str(error))

    contexts = [TaskContext(Task("guest", rank, 2), "probe", request, "127.0.0.1", relay) for rank in (0, 1)]
    threads = [Thread(target=end, args=(context,)) for context in contexts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


# The probe logs to standard output.
print(json.dumps({"good": pair("rxe0", 1), "empty GID": pair("rxe0", 3)}), file=sys.stderr)
