"""The other warnings with which NCCL gives up, by what the user has to change."""

from fabricheck.nccl.symptoms.causes import MORE_LOG, UNLIKE_ADAPTERS
from fabricheck.nccl.symptoms.entry import Cause, Convicts, Depth, Error

_SOURCES = (
    *("alloc", "allocator", "argcheck", "bootstrap", "checks", "client_support", "coll_net", "connect"),
    *("core", "enqueue", "gin", "group", "ibvwrap", "init", "linux", "net", "net_socket", "nvmlwrap"),
    *("p2p", "proxy", "register", "shm", "socket", "utils", "linux_socket_pair", "ib_plugin"),
    *("sharp_plugin", r"gin_\w+", r"rma\w*", r"ucx_\w+"),
)

REFUSALS = [
    Error(
        "nccl.setting-enforced",
        Depth.ROOT,
        "Google's configuration checker ended the job over a setting",
        signs={
            r"mismatch enforced": "NCCL/NET (shim) mismatch enforced: NCCL_PROTO=LL (expected Simple)",
            r"must specify NCCL_SHIMNET_GUEST_CONFIG|CHECKER_CONFIG_FILE does not exist": (
                "NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE does not exist: /a/guest_config.txtpb"
            ),
        },
        causes=[
            Cause(
                "The quoted variable is not what the plugin expects",
                "give it the expected value, or source the plugin's own script of settings",
            )
        ],
    ),
    Error(
        "nccl.scratch-reclaim",
        Depth.ROOT,
        "RCCL will not start on this ROCm or GPU firmware without HSA_NO_SCRATCH_RECLAIM=1",
        signs={
            r"HSA_NO_SCRATCH_RECLAIM=1 must be set": (
                "[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set to avoid performance degradation"
            ),
        },
        causes=[Cause("ROCm or the GPUs' firmware is old", "set HSA_NO_SCRATCH_RECLAIM=1, or update both")],
        survivable=True,
    ),
    Error(
        "nccl.bad-setting",
        Depth.ROOT,
        "NCCL refused one of its settings",
        signs={
            r"Invalid NCCL_COMM_ID|verify NCCL_OOB_NET_IFNAME|valid NCCL_NET_FORCE_MERGE|OOO RQ is force"
            r"|Unrecognized (?:element|prefix) token|except the first must have a prefix"
            r"|No algorithm/protocol available|no algorithm/protocol available|NCCL_NVLS_ENABLE has been set"
            r"|NCCL_IB_SUBNET_PREFIX_LEN=\d+ is out|as part of specified UCX_TLS|Specified fused NIC"
            r"|NET/OFI (?:WARNING: \w+ set to invalid|Invalid value for|Conflicted conf|NCCL_OFI_NIC_DUP)": (
                'Unrecognized element token "Rnig" when parsing "Rnig"'
            ),
        },
        causes=[Cause("The quoted variable has a value that cannot work here", "correct or unset it")],
        settings=["NCCL_ALGO", "NCCL_PROTO"],
        survivable=True,
    ),
    Error(
        "nccl.unlike-ranks",
        Depth.ROOT,
        "the ranks do not agree on NCCL's version or on who is in the job",
        signs={
            r"Mismatched NCCL version|NCCL version mismatch with|NCCL library is (?:too old|not backwards)"
            r"|compiled with too old version of NCCL": (
                "Mismatched NCCL version detected : rank 1 version 22703 rank 0 version 22809"
            ),
            r"Bootstrap Root : (?:mismatch in|rank \d+ of \d+ ranks has already|localId)": (
                "Bootstrap Root : rank 1 of 2 ranks has already checked in"
            ),
        },
        causes=[
            Cause(
                "The hosts load different builds of NCCL",
                "use one image everywhere, and check LD_LIBRARY_PATH and LD_PRELOAD",
            ),
            Cause("Two processes have one rank, or WORLD_SIZE differs", "print both on every rank"),
        ],
    ),
    Error(
        "nccl.unlike-adapters",
        Depth.ROOT,
        "the ranks have different numbers of adapters",
        signs={
            r"mixed local (?:Net|CollNet) device counts.*Set NCCL_IGNORE": (
                "Detected mixed local Net device counts across ranks (min 1, max 2). Set NCCL_IGNORE_NET"
            ),
        },
        causes=[UNLIKE_ADAPTERS],
    ),
    Error(
        "nccl.topology-error",
        Depth.ROOT,
        "NCCL could not work out the host's topology",
        signs={
            r"\b(?:topo|xml|paths|search|rings)\.(?:cc|h)\S*:\d+ (?:\(\w+\) )?NCCL WARN ": (
                "graph/xml.h:85 NCCL WARN Attribute busid of node nic not found"
            ),
            r"XML (?:Parse :|Parse error :|Mismatch :|(?:Topology|Graph) has wrong version)"
            r"|Could not open XML \w+ file|TOPO/NET : (?:Tr|Co)"
            r"|Could not find (?:NET with id|any local path from gpu)|No transport found for rank": (
                "Could not find NET with id 0"
            ),
        },
        causes=[
            Cause(
                "A topology file does not describe this machine, or the container hides part of /sys",
                "check NCCL_TOPO_FILE and NCCL_GRAPH_FILE; NCCL_TOPO_DUMP_FILE shows what NCCL sees",
            ),
            UNLIKE_ADAPTERS,
        ],
        settings=["NCCL_TOPO_FILE", "NCCL_GRAPH_FILE"],
        convicts=Convicts.ODD_HOST,
        survivable=True,
    ),
    Error(
        "nccl.misuse",
        Depth.ROOT,
        "the program called NCCL in a way that it refuses; this is not a network fault",
        signs={
            r"\b(?:argcheck|enqueue|group|dev_runtime\w*|strongstream|ce_coll|gin_host|mem_manager)\.cc\S*:"
            r"\d+ (?:\(\w+\) )?NCCL WARN (?!.*(?: failed|Failed|job error|revoked))": (
                "misc/argcheck.cc:39 NCCL WARN AllReduce : invalid root 9 (root should be in the 0..1 range)"
            ),
            r"NCCL WARN (?:Invali[dg] (?:config|rank requested|device)|invalid device count|rank \d+ exceeds"
            r"|improper usage|ncclCommGrow: |Attempt to use communicator|.*not initialized via NCCL_"
            r"|comm \S+ has already been destroyed|.*should not be called when"
            r"|.*netName.* (?:parent|child))": ("NCCL WARN Invalid rank requested : 2/2"),
        },
        causes=[Cause("An argument or the order of calls is wrong", "correct the call that is quoted")],
    ),
    Error(
        "nccl.gave-up",
        Depth.UNFAMILIAR,
        "a step inside NCCL or its plugin failed",
        signs={
            r"NCCL WARN (?:(?:Call to|UDS:|Net :|MemManager:|RMA|Rma|GIN|DOCA|GDRCOPY|SHARP|RAS|Proxy) "
            r"|gdr_|ucx_|UCT |nccl[A-Z]|socket[A-Z]|\[(?:Proxy|Service) |NET[/ ](?:IB|Socket|UCX))": (
                "NCCL WARN UDS: Sending data over socket /tmp/nccl-socket-1 failed : Connection refused (111)"
            ),
            # Every warning of these files that no earlier entry takes comes with an error code.
            rf"\b(?:{'|'.join(_SOURCES)})\.(?:cc|c|h):\d+ (?:\(\w+\) )?NCCL WARN ": (
                "proxy.cc:180 NCCL WARN Mismatched response size for opId=0x55"
            ),
        },
        causes=[MORE_LOG],
        levels=["warn", "unknown", "fail"],
        survivable=True,
    ),
]
