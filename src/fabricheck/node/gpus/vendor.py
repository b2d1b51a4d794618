"""What a GPU vendor must offer."""

from __future__ import annotations

import atexit
import subprocess
from collections.abc import Mapping
from typing import Protocol

from fabricheck.model.gpus import GpuHealth

_TOOL_TIMEOUT_S = 30


class ToolFailed(Exception):
    """The vendor's tool is there, but gave no answer. The message is its complaint."""


class Vendor(Protocol):
    name: str
    pci_vendor: str
    pci_classes: tuple[str, ...]
    peer_memory: Mapping[str, str]  # the folder in which each module for GPUDirect RDMA shows its version

    def model(self, root: str, address: str) -> str:
        """Empty where it takes the vendor's tool to tell."""

    def driver(self, root: str) -> str:
        """The kernel driver's version."""

    def health(self) -> list[GpuHealth]:
        """Of every GPU that the tool sees. Raises ToolFailed, or FileNotFoundError without the tool."""


def ask(*command: str) -> str:
    try:
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as tool:
            atexit.register(tool.kill)  # `watch --once` does not wait for one that hangs
            try:
                output, errors = tool.communicate(timeout=_TOOL_TIMEOUT_S)
            finally:
                tool.kill()
                atexit.unregister(tool.kill)
    except FileNotFoundError:
        raise
    except (subprocess.TimeoutExpired, OSError) as error:
        raise ToolFailed(str(error)) from error
    if tool.returncode:
        complaint = " ".join((output + errors).split())
        raise ToolFailed(complaint[:300] or f"exit status {tool.returncode}")
    return output
