"""From options and the cluster's state to the objects of a run. Nothing is changed here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabricheck.fabric.nodes import topology_from_nodes
from fabricheck.formats.hostlist import expand
from fabricheck.model.codec import Json
from fabricheck.model.errors import InputError
from fabricheck.model.plan import Plan
from fabricheck.model.wording import listing
from fabricheck.schedulers.base import Request
from fabricheck.schedulers.kubernetes import admission, claims, facts, pod, seats, security, selection
from fabricheck.schedulers.kubernetes.api import marks
from fabricheck.schedulers.kubernetes.api.client import Client
from fabricheck.schedulers.kubernetes.api.devices import read_inventory
from fabricheck.schedulers.kubernetes.api.kinds import JOBS
from fabricheck.schedulers.kubernetes.api.nodes import ANY_ARCHITECTURE, Node, explain_obstacles, read_nodes
from fabricheck.schedulers.kubernetes.api.platforms import platform_of
from fabricheck.schedulers.kubernetes.hardware import choose_hardware
from fabricheck.schedulers.kubernetes.objects import Blueprint, RunObjects, owner_reference, shared_name
from fabricheck.schedulers.kubernetes.options import KubernetesOptions
from fabricheck.workloads.pods import QUEUE_LABEL, dig


@dataclass(frozen=True)
class Planned:
    plan: Plan
    objects: RunObjects
    owners: list[Json]
    wait_s: float  # for its nodes; 0 if they are free now


def plan_run(client: Client, request: Request, options: KubernetesOptions, patch: Json) -> Planned:
    planner = _Planner(client, request, options, patch)
    level = security.level_of_namespace(client)
    try:
        return planner.plan(level)
    except admission.TooPrivileged as refusal:
        if refusal.level == level:
            raise
        return planner.plan(refusal.level)


class _Planner:
    def __init__(self, client: Client, request: Request, options: KubernetesOptions, patch: Json) -> None:
        self._client, self._request, self._options, self._patch = client, request, options, patch
        self._target = target = request.target
        self._test_id = marks.check_test_id(options.test_id or request.run_id)
        admission.require_permissions(client, self._test_id)
        self._version, self._inventory = client.version(), read_inventory(client)
        self._nodes = read_nodes(client, options.selector, self._inventory)
        self._topology = request.topology or topology_from_nodes([node.manifest for node in self._nodes])
        self._wait_s = options.wait or (target.timeout if _is_queued(options, patch) else 0)
        self._pool = pool = selection.pool_of(self._nodes, target, options, can_wait=bool(self._wait_s))
        self._hardware = choose_hardware(
            pool.nodes, pool.wanted, target, options, can_grow=bool(self._wait_s), inventory=self._inventory
        )
        self._gpudirect = pod.gpudirect_for(options, self._hardware, pool.nodes, self._version)
        self._claims = claims.claims_for(self._test_id, self._hardware, pool.nodes, self._inventory)
        self._needs_domain = bool(self._hardware.gpus) and pool.wanted > 1 and not _claims_a_domain(patch)
        offered_domain = claims.compute_domain(self._test_id, pool.nodes, self._inventory)
        self._domain = offered_domain if self._needs_domain else []
        self._claims += self._domain
        admission.require_claiming(client, [(claim.kind, claim.template) for claim in self._claims])

    def plan(self, level: security.Level) -> Planned:
        client, options, pool = self._client, self._options, self._pool
        template, notes = self._template(level)
        can_wait = bool(self._wait_s)
        obstacles = selection.find_obstacles(pool, template["spec"], self._hardware, can_wait=can_wait)
        fit = [node for node in pool.nodes if node.name not in obstacles]
        # What is free now says nothing about the moment when the run gets its turn.
        if can_wait and pool.asked == "number":
            chosen, jobs = [], seats.together(pool.wanted, self._open_choice())
            if len(fit) < pool.wanted:
                why = f" ({explain_obstacles(obstacles)})" if obstacles else ""
                notes.append(f"{len(fit)} of the nodes that exist could take the pod{why}, so more must come")
        else:
            selection.require_enough(pool, obstacles, self._hardware)
            chosen = selection.closest(pool.wanted, fit, self._topology) if pool.asked == "number" else fit
            pods = len(chosen) + len(pool.to_come)
            jobs = (
                seats.together(pods, [seats.among(chosen, pool.to_come)])
                if can_wait
                else seats.pinned(chosen)
            )

        owners, minor = _owners(client, options), _minor(self._version)
        blueprint = Blueprint(
            self._test_id, client.namespace, self._request, options, owners, minor, self._wait_s
        )
        objects = blueprint.build(template, jobs, self._claims)
        admission.rehearse(client, objects)
        hosts, nodes = (*(node.name for node in chosen), *pool.to_come), sum(job.pods for job in jobs)
        # Where none fits yet, the nodes that are there still show what the coming ones are like.
        samples = chosen or fit or [node for node in pool.nodes if node.gpu_resource]
        told = self._facts(hosts, samples, nodes) | {
            "warning": " ".join(filter(None, self._warnings(samples, template, level))),
            "note": "; ".join(filter(None, [*notes, *self._notes(samples)])),
        }
        plan = Plan(
            run_id=self._test_id,
            runner="kubernetes",
            cluster=client.cluster_name,
            nodes=nodes,
            deadline_s=self._target.timeout,
            hosts=hosts,
            gpus_per_node=self._hardware.gpus,
            memory_bytes=pod.memory_limit(template),
            facts={label: value for label, value in told.items() if value},
            commands=facts.commands(self._test_id, client.namespace, options),
            submission=objects.as_yaml(),
            unavailable=selection.unavailable(pool, obstacles),
        )
        return Planned(plan, objects, owners, self._wait_s)

    def _template(self, level: security.Level) -> tuple[Json, list[str]]:
        template = pod.plain_template(shared_name(self._test_id), self._target, self._options, self._hardware)
        spec, agent, pool = template["spec"], pod.agent_of(template), self._pool
        if self._hardware.gpus or pool.asked == "names":
            spec["tolerations"].append(dict(ANY_ARCHITECTURE))
        if pool.retested:
            spec["tolerations"].append(dict(pod.CORDON))
        claims.add_claims(spec, agent, self._claims)
        is_openshift = any(platform_of(node) == "OpenShift" for node in self._nodes[:1])
        security.conform(spec, agent, level, assigns_users=is_openshift)
        return pod.finish_template(template, self._gpudirect, self._patch)

    def _open_choice(self) -> list[Json]:
        excluded = dict.fromkeys(expand(self._target.exclude)) if self._target.exclude else {}
        present = [node for node in self._nodes if node.name in excluded]
        absent = sorted(excluded.keys() - {node.name for node in present})
        kept_off = [seats.among(present, absent, "NotIn")] if excluded else []
        return [*seats.matching(self._options.selector or "kubernetes.io/os!=windows"), *kept_off]

    def _facts(self, hosts: Sequence[str], samples: Sequence[Node], nodes: int) -> dict[str, str]:
        options, hardware, sample = self._options, self._hardware, next(iter(samples), Node(""))
        return {
            "test id": self._test_id,
            "cluster": f"{self._client.transport.server}, namespace {self._client.namespace}",
            "platform": f"{platform_of(sample)}, Kubernetes {self._version}",
            "image": str(self._target.image),
            **facts.placement(hosts, self._topology, has_master=not self._wait_s),
            **facts.devices(sample, nodes, hardware, self._gpudirect.mode if self._gpudirect else None),
            "NVLink": "between nodes, through a ComputeDomain" if self._domain else "",
            "NCCL settings": facts.settings(pod.variables(self._target, options)),
            "queue": options.kueue_queue or "",
            "wait": f"up to {self._wait_s:g} s for its nodes" if self._wait_s else "",
            "still cordoned": listing(host for host in hosts if host in self._pool.retested),
        }

    def _warnings(self, samples: Sequence[Node], template: Json, level: security.Level) -> Iterator[str]:
        options, hardware = self._options, self._hardware
        yield security.limits_of(level)
        if not (hardware.rdma or options.rdma_resource or options.ib is False or self._gpudirect):
            yield facts.missing_adapters(samples, hardware, require_rdma=self._request.require_rdma)
        if hardware.rdma and not samples and not options.rdma_count:
            yield "No node is there yet to count adapters on, so each pod asks for one. Give --rdma-count."
        yield facts.unattached_functions(hardware, template)
        if self._needs_domain and not self._domain and claims.shares_nvlink(samples):
            yield "NVLink joins these nodes, but no ComputeDomain driver is seen, so the hosts must run IMEX."
        excluded = expand(self._target.exclude) if self._target.exclude and not options.selector else ()
        known = {node.name for node in self._nodes}
        if strangers := [name for name in excluded if name not in known]:
            yield f"--exclude names {listing(strangers)}, which the cluster does not have."

    def _notes(self, samples: Sequence[Node]) -> Iterator[str]:
        if self._hardware.rdma and not self._options.rdma_resource:
            yield facts.passed_over(samples, self._hardware)
        if not self._wait_s and self._pool.nodes[0].pods is None:
            yield "we may not list all namespaces' pods, so a busy node shows only when the run starts"


def _is_queued(options: KubernetesOptions, patch: Json) -> bool:
    """Whether something other than the default scheduler decides when and where the pods run."""
    has_scheduler = dig(patch, "spec", "schedulerName") not in (None, "default-scheduler")
    is_held = dig(patch, "spec", "schedulingGates") or dig(patch, "metadata", "labels", QUEUE_LABEL)
    return bool(options.kueue_queue or has_scheduler or is_held)


def _claims_a_domain(patch: Json) -> bool:
    return re.search("compute-?domain|imex|channel", str(dig(patch, "spec", "resourceClaims"))) is not None


def _owners(client: Client, options: KubernetesOptions) -> list[Json]:
    if not options.owner_job:
        return []
    if not (job := client.get(JOBS, options.owner_job)):
        raise InputError(f"--owner-job: namespace {client.namespace} has no Job {options.owner_job}")
    return [owner_reference(job)]


def _minor(version: str) -> int:
    match = re.match(r"v?\d+\.(\d+)", version)
    return int(match[1]) if match else 0
