"""Variables that look like one of NCCL's, Libfabric's or UCX's, which ignore a name that they do not know.

Plugins and new releases add names all the time, so only a near miss of a common one counts.
"""

from __future__ import annotations

from functools import lru_cache


def _names(prefix: str, suffixes: str) -> list[str]:
    return [prefix + suffix for suffix in suffixes.split()]


_COMMON = (
    *_names(
        "NCCL_",
        """ALGO ASYNC_ERROR_HANDLING BUFFSIZE COLLNET_ENABLE CONF_FILE CROSS_NIC CUMEM_ENABLE
        CUMEM_HOST_ENABLE DEBUG DEBUG_FILE DEBUG_SUBSYS DMABUF_ENABLE GRAPH_FILE IB_ADAPTIVE_ROUTING
        IB_ADDR_FAMILY IB_ADDR_RANGE IB_DISABLE IB_FIFO_TC IB_GID_INDEX IB_HCA IB_MERGE_NICS
        IB_PCI_RELAXED_ORDERING IB_PKEY IB_QPS_PER_CONNECTION IB_RETRY_CNT IB_ROCE_VERSION_NUM IB_SL
        IB_SPLIT_DATA_ON_QPS IB_TC IB_TIMEOUT IGNORE_CPU_AFFINITY MAX_CTAS MAX_NCHANNELS MAX_NRINGS MIN_CTAS
        MIN_NCHANNELS MIN_NRINGS MNNVL_ENABLE NET NET_GDR_C2C NET_GDR_LEVEL NET_GDR_READ NET_PLUGIN
        NSOCKS_PERTHREAD NTHREADS NVLS_ENABLE P2P_DISABLE P2P_LEVEL P2P_NET_CHUNKSIZE P2P_NVL_CHUNKSIZE
        P2P_PCI_CHUNKSIZE P2P_PXN_LEVEL PROTO PXN_DISABLE SHM_DISABLE SOCKET_FAMILY SOCKET_IFNAME
        SOCKET_NTHREADS TOPO_DUMP_FILE TOPO_FILE TUNER_PLUGIN""",
    ),
    *_names("NCCL_FASTRAK_", "CTRL_DEV IFNAME LLCM_DEVICE_DIRECTORY NUM_FLOWS USE_LLCM USE_SNAP"),
    *_names("NCCL_GPUDIRECTTCPX_", "CTRL_DEV RX_BINDINGS SOCKET_IFNAME TX_BINDINGS UNIX_CLIENT_PREFIX"),
    *_names("TORCH_NCCL_", "ASYNC_ERROR_HANDLING BLOCKING_WAIT DUMP_ON_TIMEOUT TRACE_BUFFER_SIZE"),
    *_names("FI_", "EFA_FORK_SAFE EFA_USE_DEVICE_RDMA EFA_USE_HUGE_PAGE LOG_LEVEL PROVIDER"),
    *_names("UCX_", "IB_GID_INDEX IB_GPU_DIRECT_RDMA IB_TRAFFIC_CLASS LOG_LEVEL NET_DEVICES TLS"),
    *_names("NVSHMEM_", "HCA_LIST IB_ENABLE_IBGDA IB_GID_INDEX REMOTE_TRANSPORT"),
    "GLOO_SOCKET_IFNAME",
)
# Real names that are as close to a common one as a slip would be.
_NEIGHBOURS = frozenset(
    [
        *_names(
            "NCCL_", "GIB_DISABLE GIN_DISABLE NVB_DISABLE RMA_DISABLE PAT_DISABLE IB_MERGE_VFS GIN_PLUGIN"
        ),
        *_names("NCCL_", "ENV_PLUGIN RMA_PLUGIN IB_GDR_LEVEL"),
    ]
)
# Names that people guess.
_GUESSES = {
    "NCCL_ALGORITHM": "NCCL_ALGO",
    "NCCL_BUFFER_SIZE": "NCCL_BUFFSIZE",
    "NCCL_DEBUG_LEVEL": "NCCL_DEBUG",
    "NCCL_DEBUG_SUBSYSTEM": "NCCL_DEBUG_SUBSYS",
    "NCCL_GDR_LEVEL": "NCCL_NET_GDR_LEVEL",
    "NCCL_GID_INDEX": "NCCL_IB_GID_INDEX",
    "NCCL_HCA": "NCCL_IB_HCA",
    "NCCL_IB_ENABLE": "NCCL_IB_DISABLE",
    "NCCL_IB_HCA_LIST": "NCCL_IB_HCA",
    "NCCL_IB_TRAFFIC_CLASS": "NCCL_IB_TC",
    "NCCL_IFNAME": "NCCL_SOCKET_IFNAME",
    "NCCL_PROTOCOL": "NCCL_PROTO",
    "NCCL_SOCKET_IFACE": "NCCL_SOCKET_IFNAME",
    "NCCL_SOCKET_INTERFACE": "NCCL_SOCKET_IFNAME",
    "NCCL_SOCKET_NAME": "NCCL_SOCKET_IFNAME",
    "FI_EFA_USE_RDMA": "FI_EFA_USE_DEVICE_RDMA",
}
_LONG_NAME = 16  # characters, from which two slips still leave it clear which name was meant


@lru_cache(maxsize=4096)
def meant_by(name: str) -> str | None:
    """The variable that this one is a misspelling of."""
    if name in _COMMON or name in _NEIGHBOURS or name.startswith("RCCL_"):
        return None
    plain = name.strip().upper().replace("-", "_")
    if plain in _GUESSES:
        return _GUESSES[plain]
    for known in _COMMON:
        words, known_words = plain.split("_"), known.split("_")
        if sorted(words) == sorted(known_words) or "".join(words) == "".join(known_words):
            return known
    for slips in (1, 2):
        for known in _COMMON:
            if _may_slip(plain, known, slips) and _is_within(plain, known, slips):
                return known
    return None


def _may_slip(name: str, known: str, slips: int) -> bool:
    """Other libraries copy NCCL's names under a prefix of their own, and UCX has a set for each transport."""
    prefix, known_prefix = name.partition("_")[0], known.partition("_")[0]
    if prefix != known_prefix and set(prefix) - set(known_prefix):
        return False
    return slips == 1 or (len(known) >= _LONG_NAME and known_prefix != "UCX")


def _is_within(one: str, other: str, slips: int) -> bool:
    """A slip adds, drops or changes a character, or swaps two."""
    if abs(len(one) - len(other)) > slips:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if one == other or slips == 0:
        return one == other
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_is_within(*pair, slips - 1) for pair in rests)
