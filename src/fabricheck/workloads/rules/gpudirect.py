"""Rules for the daemon and the plugin of GPUDirect-TCPX and -TCPXO."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fabricheck.model.codec import Json
from fabricheck.model.findings import Finding, declare
from fabricheck.workloads import pods, releases
from fabricheck.workloads.daemon import (
    HEALTH_VARIABLE,
    LEAST_BUDGET_S,
    START_S,
    find_daemon,
    probe_budget_s,
    probe_reads,
)
from fabricheck.workloads.gpudirect_facts import PLUGIN_ANNOTATION, plugin_in
from fabricheck.workloads.rules.pod import Pod
from fabricheck.workloads.variables import script_matches

_DAEMON_BLOCKS_COMPLETION = declare(
    "gpudirect.daemon-blocks-completion",
    ["warn", "fail"],
    "The TCPX or TCPXO daemon of a job is not a native sidecar. It warns for a Pod that restarts anyway",
)
_PROBE_MISSING = declare("gpudirect.probe-missing", ["warn"], "The TCPXO daemon has no startup probe")
_PROBE_TOO_SHORT = declare(
    "gpudirect.probe-too-short",
    ["warn", "fail"],
    "The kubelet may give up on the daemon within its 30 s start (fail), or in under 60 s",
)
_PROBE_WRONG_FILE = declare(
    "gpudirect.probe-wrong-file",
    ["fail"],
    "The probe does not read the file that `HEALTH_CHECK_LOG_FILE` names",
)
_DAEMON_TOO_OLD = declare(
    "gpudirect.daemon-too-old",
    ["warn", "fail"],
    "A daemon before v1.0.11 writes no health file. It fails if there is a probe",
)
_HEALTH_FILE_NAME = declare(
    "gpudirect.health-file-name", ["fail"], "`HEALTH_CHECK_LOG_FILE` has an underscore"
)
_VERSION_MISMATCH = declare(
    "gpudirect.version-mismatch",
    ["warn", "fail"],
    "The daemon does not pair with the plugin. For TCPX it warns",
)
_LL128_UNSUPPORTED = declare(
    "gpudirect.ll128-unsupported", ["fail"], "LL128 is asked of a plugin before v1.0.8-1"
)

_LL128_PROFILE = re.compile(r"nccl-env-profile-ll128")


def completion(pod: Pod) -> Iterator[Finding]:
    daemon = find_daemon(pod.spec)
    if daemon is None:
        return
    is_blocked = True
    if daemon in pods.items(pod.spec, "containers"):
        # An MPI job ends with its launcher and a Ray job with its driver, whatever the other pods do.
        is_blocked = pod.runs_to_completion and pod.workload.kind not in ("MPIJob", "RayJob")
        if not is_blocked and (pod.workload.kind != "Pod" or pod.waits_for_a_person):
            return
        effect = "so the pod keeps running, and keeps its GPUs, after the work is done"
    elif daemon.get("restartPolicy") != "Always":
        effect = "so as an init container without restartPolicy: Always it never lets the workload start"
    else:
        return
    yield _DAEMON_BLOCKS_COMPLETION.at(
        "fail" if is_blocked else "warn",
        pod.at(daemon),
        f"{pod.name(daemon)} never exits, {effect}",
        f"Make it a native sidecar: {_inject(pod)}.",
    )


def startup_probe(pod: Pod) -> Iterator[Finding]:
    daemon = find_daemon(pod.spec)
    if daemon is None or pod.gpudirect != "tcpxo":
        return
    tag, probe = _daemon_tag(daemon), daemon.get("startupProbe")
    if releases.older(tag, releases.FIRST_DAEMON_WITH_PROBE):
        outcome = "its startup probe can never pass" if probe else "the workload cannot wait for it"
        yield _DAEMON_TOO_OLD.at(
            "fail" if probe else "warn",
            pod.at(daemon, "image"),
            f"daemon {tag} of {pod.workload.title} writes no health file, so {outcome}",
            "Upgrade to plugin v1.0.5 with daemon v1.0.11, or later.",
        )
    elif not probe and not pod.waits_for_a_person:
        yield _PROBE_MISSING.warn(
            pod.at(daemon),
            f"{pod.name(daemon)} has no startup probe, so the workload starts before it is ready",
            f"Add a probe that reads {HEALTH_VARIABLE}: {_inject(pod)}.",
        )
    elif probe and probe.get("exec"):
        yield from _probed_file(pod, daemon, probe)
    if probe and (budget_s := probe_budget_s(probe)) is not None and budget_s < LEAST_BUDGET_S:
        yield _PROBE_TOO_SHORT.at(
            "fail" if budget_s <= START_S else "warn",
            pod.at(daemon, "startupProbe"),
            f"the kubelet may restart {pod.name(daemon)} after {budget_s} s, "
            f"and it needs about {START_S} s to start",
            f"Raise failureThreshold to allow {LEAST_BUDGET_S} s or more: {_inject(pod)}.",
        )


def health_file_name(pod: Pod) -> Iterator[Finding]:
    daemon = find_daemon(pod.spec)
    for setting in pod.settings(daemon) if daemon else ():
        if setting.name == HEALTH_VARIABLE and setting.is_literal and "_" in setting.value:
            yield _HEALTH_FILE_NAME.fail(
                setting.place,
                f"{setting.value} has an underscore, which {HEALTH_VARIABLE} must not have",
                "Use a name such as /run/health-check, in the probe too.",
            )


def versions(pod: Pod) -> Iterator[Finding]:
    """Only TCPXO's release notes tie the two together, so for TCPX another pair is merely untried."""
    daemon, mode = find_daemon(pod.spec), str(pod.gpudirect)
    if daemon is None:
        return
    tag, plugin = _daemon_tag(daemon), _stated_plugin(pod)
    if tag and plugin and (reason := releases.mismatch(mode, plugin, tag)):
        yield _VERSION_MISMATCH.at(
            "fail" if mode == "tcpxo" else "warn",
            pod.at(daemon, "image"),
            f"in {pod.workload.title}, {reason}",
            f"Use the daemon that goes with the nodes' plugin: {_inject(pod)} --plugin-version {plugin}.",
        )


def ll128(pod: Pod) -> Iterator[Finding]:
    if pod.gpudirect != "tcpxo":
        return
    tag = _daemon_tag(find_daemon(pod.spec) or {})
    partner = releases.matching("tcpxo", daemon=tag) if tag else None
    plugin = _stated_plugin(pod) or (partner.plugin if partner else None)
    if not releases.older(plugin, releases.FIRST_PLUGIN_WITH_LL128):
        return
    for container in pod.containers:
        places = [place for _, place in script_matches(container, pod.places, _LL128_PROFILE)]
        places += [one.place for one in pod.settings(container) if _asks_for_ll128(one.name, one.value)]
        if places:
            yield _LL128_UNSUPPORTED.fail(
                places[0],
                f"{pod.name(container)} asks for LL128, which plugin {plugin} does not have",
                "Upgrade to plugin v1.0.8-1 or later, or use nccl-env-profile.sh and NCCL_PROTO=Simple.",
            )


def _probed_file(pod: Pod, daemon: Json, probe: Json) -> Iterator[Finding]:
    written = next((one.value for one in pod.settings(daemon) if one.name == HEALTH_VARIABLE), None)
    is_hidden = daemon.get("envFrom") or pods.variable(daemon, HEALTH_VARIABLE)
    if written is None and (is_hidden or HEALTH_VARIABLE in pods.command_line(daemon)):
        return
    if not written or not probe_reads(probe, written):
        unset = f"has no file to read, as {HEALTH_VARIABLE} is not set"
        why = f"does not read {written}" if written else unset
        yield _PROBE_WRONG_FILE.fail(
            pod.at(daemon, "startupProbe"),
            f"the startup probe of {pod.name(daemon)} {why}",
            f"Make the probe read the file that {HEALTH_VARIABLE} names: {_inject(pod)}.",
        )


def _asks_for_ll128(name: str, value: str) -> bool:
    return name.startswith("NCCL_") and "ll128" in value.lower() and not value.startswith("^")


def _daemon_tag(daemon: Json) -> str | None:
    return releases.tag_of(daemon.get("image"), releases.DAEMON_IMAGE)


def _stated_plugin(pod: Pod) -> str | None:
    """An installer knows best what is on the nodes. The plugin's image also serves as a test image."""
    mode, noted = str(pod.gpudirect), pods.dig(pod.template, "metadata", "annotations", PLUGIN_ANNOTATION)
    return pod.survey.plugins.get(mode) or (str(noted) if noted else plugin_in(pod.template, mode))


def _inject(pod: Pod) -> str:
    return f"fabricheck inject --gpudirect {pod.gpudirect}"
