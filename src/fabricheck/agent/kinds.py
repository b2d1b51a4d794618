"""Every kind of task. A step names a kind, never a command; each module has `run(context)`."""

KINDS = {
    "survey": "fabricheck.agent.survey",
    "node": "fabricheck.agent.preflight",
    "baseline": "fabricheck.agent.baseline",
    "collectives": "fabricheck.agent.collectives.task",
    "moe": "fabricheck.agent.moe.task",
    "training": "fabricheck.agent.training.task",
    "environment": "fabricheck.agent.environment",
    "monitoring": "fabricheck.agent.monitoring.task",
    "probe": "fabricheck.agent.probes.task",
    "flows": "fabricheck.agent.flows.task",
    "lldp": "fabricheck.agent.lldp",
    "engine": "fabricheck.agent.engine",
}

# Nearly every run has these, one after the other, so a forker that is idle imports them ahead.
USUAL_KINDS = ("survey", "node", "probe")

# What a forker imports for a kind besides its module. An optimiser imports the compiler, which takes seconds.
_TORCH = ["torch", "torch.distributed"]
_LIBRARIES = {
    "baseline": _TORCH,
    "collectives": _TORCH,
    "moe": _TORCH,
    "training": [*_TORCH, "torch._dynamo"],
}


def libraries_of(kind: str, needs_torch: bool) -> list[str]:
    """`needs_torch` is for the kinds that can do with or without."""
    return _LIBRARIES.get(kind, _TORCH if needs_torch else [])
