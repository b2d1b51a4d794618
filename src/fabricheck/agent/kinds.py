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
    "engine": "fabricheck.agent.engine",
}
