"""Opening the ports through libibverbs, as NCCL will."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress

from fabricheck.model.node import Port
from fabricheck.model.preflight import Verbs

_POINTER = ctypes.c_void_p
_ACTIVE_MTU = 2  # the third integer of struct ibv_port_attr; 1 stands for 256 bytes and 5 for 4096


def query_verbs(ports: Sequence[Port]) -> Verbs:
    """A device whose provider is not installed is simply not listed by the library."""
    try:
        library = ctypes.CDLL("libibverbs.so.1")
    except OSError as error:
        return Verbs(error=str(error))
    library.ibv_get_device_list.restype = ctypes.POINTER(_POINTER)
    library.ibv_get_device_name.restype = ctypes.c_char_p
    library.ibv_open_device.restype = _POINTER
    count, mtus = ctypes.c_int(0), {}
    devices = library.ibv_get_device_list(ctypes.byref(count))
    if not devices:
        return Verbs()
    for device in map(_POINTER, devices[: count.value]):
        name = os.fsdecode(library.ibv_get_device_name(device))
        mtus.update(_active_mtus(library, device, [port for port in ports if port.device == name]))
    library.ibv_free_device_list(devices)
    return Verbs(mtus=mtus)


def _active_mtus(library: ctypes.CDLL, device: ctypes.c_void_p, ports: Sequence[Port]) -> dict[str, int]:
    if not ports or not (context := _POINTER(library.ibv_open_device(device))):
        return {}
    mtus, attributes = {}, (ctypes.c_int * 64)()
    for port in ports:
        if library.ibv_query_port(context, port.port, attributes) == 0:
            mtus[port.name] = 128 << attributes[_ACTIVE_MTU]
    library.ibv_close_device(context)
    return mtus


def has_net_plugin(setting: str | None) -> bool:
    """Whether a network plugin loads under one of the names that NCCL tries for this NCCL_NET_PLUGIN."""
    if setting and setting.lower() == "none":
        return False
    named = [file for name in (setting or "").split(",") if name for file in (name, f"libnccl-net-{name}.so")]
    for file in named or ["libnccl-net.so"]:
        with suppress(OSError):
            ctypes.CDLL(file)
            return True
    return False
