"""What drivers write into the kernel's log. It spans weeks, so these are never taken for a job's errors."""

from fabricheck.model.xids import HARDWARE_XIDS
from fabricheck.nccl.symptoms.entry import Caution, Entry

_PCI = r"(?P<adapter>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.\d)?)"
_MLX = rf"mlx[45]_core {_PCI}"
_XID = rf"NVRM: Xid \((?:PCI:)?{_PCI}\): "
_DIAGNOSE = "Drain the host, reset the GPU or reboot, and run `dcgmi diag -r 3`."

LINK = Caution(
    "kernel.link-down",
    "an adapter's link went down",
    signs={
        rf"(?:mlx[45]_core|bnxt_en|ionic) {_PCI}:? "
        r"(?:\S+ )?(?:NIC )?Link (?:is )?(?P<event>[dD]own|[uU]p)\b": (
            "mlx5_core 0000:19:00.0 ens1np0: Link down"
        ),
        r"(?P<adapter>\w+): Port: \d+ Link (?P<event>DOWN|ACTIVE)": "infiniband mlx5_0: Port: 1 Link DOWN",
    },
    fix="Unless the port was set down on purpose, reseat or change its cable; `mlxlink -d <device> -c -m` "
    "shows errors and light levels.",
)
BOOT = Entry(
    "kernel.boot",
    {r"Linux version \d+\.\d+\S* \(|mlx5_core \S+ firmware version": "Linux version 6.8.0 (gcc 13.2)"},
)

KERNEL = [
    # NVIDIA's catalogue says to ignore these, unless the driver follows one with Xid 154.
    Entry(
        "kernel.nonfatal-xid",
        {rf"{_XID}\d+,.* Nonfatal ": "NVRM: Xid (PCI:0008:01:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 00"},
    ),
    Caution(
        "kernel.gpu-fault",
        "the driver reported a hardware fault of a GPU",
        signs={
            rf"{_XID}(?P<xid>{'|'.join(map(str, HARDWARE_XIDS))})\b": (
                "NVRM: Xid (PCI:0000:18:00): 119, pid=1000, Timeout waiting for RPC from GSP!"
            ),
            r"NVRM: (?:GPU (?:at )?|The NVIDIA GPU )(?P<adapter>[0-9a-f:]+)"
            r".*(?:fallen off the bus|RmInitAdapter failed)": (
                "NVRM: GPU 0000:18:00.0: GPU has fallen off the bus."
            ),
            r"NVRM: .*fallen off the bus": "NVRM: fallen off the bus and is not responding to commands.",
            rf"SXid \(PCI:{_PCI}\): \d+, Fatal": "SXid (PCI:0000:05:00.0): 20034, Fatal, LTSSM",
        },
        fix=_DIAGNOSE,
        level="fail",
    ),
    Caution(
        "kernel.xid",
        "the driver logged an Xid that is most often a program's own doing",
        signs={
            rf"{_XID}(?P<xid>\d{{1,4}})\b": "NVRM: Xid (PCI:0000:18:00): 31, pid=1000, MMU Fault",
            rf"SXid \(PCI:{_PCI}\): \d+, Non-fatal": "SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32",
        },
        fix="If different programs meet it on this one GPU, run `dcgmi diag -r 3`.",
    ),
    Caution(
        "kernel.amd-gpu-fault",
        "amdgpu reported a hang, a reset or an uncorrectable error",
        signs={
            rf"amdgpu {_PCI}: .*(?:GPU reset begin"
            r"|[1-9]\d* (?:new )?uncorrectable hardware|ring \S+ timeout)": (
                "amdgpu 0000:05:00.0: amdgpu: GPU reset begin!"
            ),
        },
        fix="Drain the host, and read `amd-smi metric --ecc --xgmi-err`.",
        level="fail",
    ),
    Caution(
        "kernel.driver-mismatch",
        "a program's NVIDIA libraries are of another version than the loaded driver",
        signs={r"NVRM: API mismatch": "NVRM: API mismatch: the client has the version 550.90, but"},
        fix="Reboot after a driver upgrade, and keep driver libraries out of images.",
    ),
    Caution(
        "kernel.adapter-fault",
        "an adapter's firmware failed or stopped answering",
        signs={
            rf"{_MLX}.*(?:health compromised|Health issue observed|Fatal error \d|firmware internal error"
            r"|Will cause a leak of a command|PCI slot is unavailable)": (
                "mlx5_core 0000:19:00.0: poll_health:971:(pid 0): device's health compromised - reached miss"
            ),
        },
        fix="Drain the host and power-cycle it. If that recurs, update the firmware or change the adapter.",
        level="fail",
    ),
    Caution(
        "kernel.adapter-limit",
        "an adapter ran out of memory keys or queues",
        signs={
            rf"{_MLX}.*(?:CREATE|ALLOC)_\w+\(0x\w+\) .*status (?:limits exceeded|no resources)": (
                "mlx5_core 0000:19:00.0: CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8)"
            ),
        },
        fix="`rdma resource show` counts them. Make the job register fewer buffers or open fewer queues.",
    ),
    Caution(
        "kernel.module-error",
        "an adapter rejected or shut down its cable or transceiver",
        signs={
            rf"(?:{_MLX}.*)?Port module event\[error\]: module \d+, Cable error, (?P<event>[\w ]+)": (
                "mlx5_core 0000:19:00.0: Port module event[error]: module 0, Cable error, High Temperature"
            ),
        },
        fix="Read the module with `mlxlink -d <device> -m`. Cool it, reseat it, or fit a supported one.",
        level="fail",
    ),
    Caution(
        "kernel.cable-unplugged",
        "an adapter's cable was pulled or lost contact",
        signs={
            rf"{_MLX}.*Port module event: module \d+, Cable (?P<event>unplugged|plugged)": (
                "mlx5_core 0000:19:00.0: Port module event: module 0, Cable unplugged"
            ),
        },
        fix="If nobody was working on it, reseat or change the cable.",
    ),
    Caution(
        "kernel.adapter-hot",
        "an adapter is too hot",
        signs={
            rf"{_MLX}.*High temperature on sensors": (
                "mlx5_core 0000:19:00.0: temp_warn:167:(pid 0): High temperature on sensors with bit set 1 0"
            ),
        },
        fix="Check the airflow over it; `mget_temp -d <device>` reads the temperature.",
    ),
    Caution(
        "kernel.slot-power",
        "an adapter says that its PCIe slot offers too little power",
        signs={
            rf"{_MLX}.*Detected insufficient power on the PCIe slot": (
                "mlx5_core 0000:19:00.0: Detected insufficient power on the PCIe slot (27W)."
            ),
        },
        fix="Many servers only advertise too little. If this port drops or runs slowly, update the BIOS "
        "and the adapter's firmware, or use a 75 W slot.",
    ),
    Caution(
        "kernel.pcie-narrow",
        "an adapter's PCIe link is slower than the adapter can use",
        signs={
            rf"{_MLX}: [\d.]+ Gb/s available PCIe bandwidth, limited by": (
                "mlx5_core 0000:19:00.0: 126.016 Gb/s available PCIe bandwidth, limited by 16.0 GT/s PCIe x8"
            ),
        },
        fix="If that is under the port's rate, reseat the adapter or move it; `lspci -vv` shows LnkSta.",
    ),
    Caution(
        "kernel.pcie-error",
        "a PCIe link had an error that could not be corrected",
        signs={
            rf"{_PCI}: (?:AER: )?PCIe Bus Error: severity=Uncorrect": (
                "pcieport 0000:17:01.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer"
            ),
        },
        fix="Reseat the card or riser behind that port; `lspci -tv` shows which it is.",
    ),
    Caution(
        "kernel.iommu-fault",
        "the IOMMU blocked a device's access to memory",
        signs={
            r"DMAR: \[DMA (?:Read|Write).*Request device \[(?P<adapter>[\w:.]+)\]|AMD-Vi: .*IO_PAGE_FAULT": (
                "DMAR: [DMA Write NO_PASID] Request device [19:00.0] fault addr 0x1000 [fault reason 0x05]"
            ),
        },
        fix="Transfers between GPUs and adapters need iommu=pt on the kernel's command line, and ACS off.",
    ),
    Caution(
        "kernel.peer-memory",
        "the peer-memory module reported an error",
        signs={
            r"(?:nvidia[-_]peermem|nv_peer_mem|nv_mem)\b"
            r".*(?:ERROR|error -?\d|Unknown symbol|disagrees about)": (
                "nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context"
            ),
        },
        fix="`Invalid context` as a job ends is known to be harmless. Otherwise rebuild the GPU driver "
        "after installing the adapters' driver, and `modprobe nvidia-peermem`.",
    ),
    Caution(
        "kernel.out-of-memory",
        "the kernel killed a process for lack of memory",
        signs={
            r"[oO]ut of memory: Kill(?:ed)? process \d+": "Out of memory: Killed process 4711 (python)",
        },
        fix="Give the job more memory, or fewer data-loading workers.",
    ),
    BOOT,
    LINK,
    # Healthy hosts log these: tools ask the firmware for what it lacks, and the driver is not signed.
    Entry(
        "kernel.routine",
        {
            r"mlx5_core .*(?:ACCESS_REG|QUERY_\w+)\(0x\w+\) op_mod.* failed|nvidia: module verification": (
                "mlx5_core 0000:19:00.0: mlx5_cmd_out_err:808:(pid 1): ACCESS_REG(0x805) op_mod(0x1) failed"
            ),
        },
    ),
    Caution(
        "kernel.driver-error",
        "a GPU's or an adapter's driver logged an error that fabricheck does not know",
        signs={
            rf"(?:(?:mlx[45]_core|bnxt_en|ionic|amdgpu) {_PCI}|NVRM:|infiniband \w+:)"
            r".*(?:\b[fF]ailed\b|\bERROR\b|\b[eE]rror\b|\btimeout\b|\btimed out\b)": (
                "mlx5_core 0000:19:00.0 ens1np0: TX timeout detected"
            ),
        },
        fix="See whether its time is that of the trouble, and whether sound hosts log it too.",
    ),
    Entry(
        "kernel.driver-line",
        {
            rf"(?:mlx[45]_core|bnxt_en|ionic|amdgpu) {_PCI}|NVRM: ": (
                "NVRM: loading NVIDIA UNIX x86_64 Kernel Module"
            ),
        },
    ),
]
