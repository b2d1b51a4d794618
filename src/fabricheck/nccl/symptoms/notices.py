"""Lines after which a job carries on. They raise nothing themselves; some explain a quiet fault."""

from fabricheck.nccl.symptoms.entry import CONNECT, EVENT, Caution, Entry

NOTICES = [
    Entry(
        "nccl.no-verbs-library",
        {r"Failed to open libibverbs|libibverbs\.so\S*: cannot open": "Failed to open libibverbs.so[.1]"},
    ),
    Entry(
        "nccl.device-unopenable",
        {r"Unable to open device (?P<adapter>[\w.-]+)": "NET/IB : Unable to open device mlx5_2"},
    ),
    Entry("nccl.open-failed", {r"Call to ibv_open_device failed": "Call to ibv_open_device failed"}),
    Entry(
        "nccl.verbs-mismatch",
        {
            r"libibverbs: Warning: (?:Driver \w+ does not support the kernel ABI|no userspace device-spec)": (
                "libibverbs: Warning: Driver bnxt_re does not support the kernel ABI of 6 (supports 1 to 1)"
            ),
        },
    ),
    # Also printed for providers that the host has no use for.
    Entry(
        "nccl.verbs-provider-missing",
        {
            r"libibverbs: Warning: couldn't (?:load driver|open config directory)": (
                "libibverbs: Warning: couldn't load driver 'libmlx5-rdmav34.so': No such file or directory"
            ),
        },
    ),
    Entry(
        "nccl.host-memory-fallback",
        {r"cuMem host allocations do not appear": "cuMem host allocations do not appear to be working"},
    ),
    # Providers also warn of what they merely lack, so this is quoted only beside an error.
    Entry(
        "libfabric.warning",
        {
            r"libfabric:\d+:.*:(?:efa|cxi|verbs):(?!core).*<warn> (?!.*(?:rdma-read|gdrcopy))": (
                "libfabric:7:1::efa:mr:efa_mr_reg_impl():850<warn> Unable to register MR: Bad address"
            ),
        },
    ),
    Entry(
        "mooncake.gid",
        {
            r"RDMA device: (?P<adapter>[\w.-]+), LID: 0, GID: \(\w+ (?P<gid_index>\d+)\) (?P<gid>[\w:]+)": (
                "RDMA device: mlx5_0, LID: 0, GID: (GID_Index 1) fe:80:00:00:00:00:00:00"
            ),
        },
    ),
    # NVSHMEM passes over each adapter that IBGDA cannot drive, and fails only if none is left.
    Entry(
        "nvshmem.adapter-skipped",
        {
            r"device (?P<adapter>[\w.-]+) (?P<event>is not enumerated as an mlx5|does not support all nec)": (
                "WARN: device erdma_0 is not enumerated as an mlx5 device. Skipping..."
            ),
            r"GPU (?P<event>cannot map UAR) of device (?P<adapter>[\w-]+)": (
                "WARN: GPU cannot map UAR of device mlx5_1. Skipping..."
            ),
        },
    ),
    Entry("nccl.no-device", {r"NET/IB ?: No device found": "NET/IB : No device found."}),
    Entry(
        "nccl.tcp-provider",
        {
            r"NET/OFI Selected [pP]rovider is (?:tcp|sockets|udp)\b": (
                "NET/OFI Selected provider is tcp, fabric is 10.0.0.0/24 (found 1 nics)"
            ),
        },
    ),
    Entry(
        "nccl.plugin-failed",
        {
            r"NET/OFI (?:.*initialization failed|Failed to initialize \w+ protocol|No eligible providers"
            r"|Could not find any optimal provider|Only EFA provider|Unable to find a protocol"
            r"|Initializing plugin failed|Caught exception in \w+[ _]init|OFI fi_getinfo\(\) call failed)": (
                "NET/OFI aws-ofi-nccl initialization failed"
            ),
        },
    ),
    Entry(
        "nccl.gpudirect-off",
        {
            r"GPU Direct RDMA Disabled for HCA \d+ '(?P<adapter>[^']*)'": (
                "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"
            ),
        },
    ),
    Entry(
        "nccl.gpudirect-far",
        {
            r"GPU Direct RDMA Disabled for GPU .*\(distance (?P<distance>\w+) > ": (
                "GPU Direct RDMA Disabled for GPU 1b000 / HCA 0 (distance 7 > 4)"
            ),
        },
    ),
    Entry(
        "nccl.link-event",
        {
            rf"{EVENT}.*(?:port active|client rereg|[DMy] (?:table )?change|establ"
            r"|last WQE|drained|path migrated)"
            r"|Got non-fatal async event: (?!port error)"
            r"|IB Async event on \S+: (?:client rereg|SM change|port active)"
            r"|NET/\w+ ?: \S+ (?:GID table changed|unknown event type)": (
                "NET/IB : mlx5_0:1 Got async event : client reregistration"
            ),
        },
    ),
    Entry(
        "nccl.link-local-gid",
        {r" (?:qpn|qp_num) \d+ .*GID \d+ \(\d{2}FE/": "Port 1 qpn 364 mtu 5 GID 1 (80FE/1000FEFFC288A2)"},
    ),
    # Healthy jobs print these too: while they wait for rank 0, and when it is the first to end.
    Entry(
        "torch.store-warning",
        {
            r"\[W\d* .*(?:TCPStore|\[c10d\])": (
                "[W301 10:00:00.1 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd=45)"
            ),
        },
    ),
    Entry(
        "nccl.retrying",
        {
            rf"(?:ibv_modify_qp|{CONNECT}).*\bretrying\b": (
                "Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34"
            ),
            r"Call to connect returned.*retrying|failed to connect, willRetry=1": (
                "Call to connect returned Connection refused, retrying"
            ),
        },
    ),
    Caution(
        "nccl.host-setting",
        "RCCL finds the host set up in a way that can slow or hang it",
        signs={
            r'Missing "(?P<event>iommu=pt|HSA_FORCE_FINE_GRAIN_PCIE=1)" from': (
                'Missing "iommu=pt" from kernel command line which can lead to system instablity or hang!'
            ),
            r"(?P<event>HSA_NO_SCRATCH_RECLAIM) is not set": (
                "HSA_NO_SCRATCH_RECLAIM is not set with rocm older than 6.4, this has perf impact!"
            ),
            r"(?P<event>NUMA auto balancing) enabled": "NUMA auto balancing enabled which can lead to",
        },
        fix="Make the change that the quoted line names.",
    ),
    Caution(
        "nccl.failover",
        "NCCL gave up on an adapter and moved its traffic to another",
        signs={
            r"NET/IB: Device \d+ marked as failed": "NET/IB: Device 1 marked as failed.",
        },
        fix="Look for a link that went down (`dmesg -T | grep mlx5`), then run `fabricheck locate`.",
    ),
    Entry(
        "nccl.failing-over",
        {
            r"NET/IB: (?:Got CQE with error|Encountered a stale CQE|Cannot replace QP"
            r"|Unrecognized request\. )": (
                "NET/IB: Got CQE with error (devIndex=1, req=0x55, comm=0x56 (send), wr_id=1, qp_num=7)"
            ),
        },
    ),
]
