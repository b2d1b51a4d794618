"""The warnings after which NCCL, RCCL and the plugins carry on, and that explain nothing."""

from fabricheck.nccl.symptoms.entry import Entry

HARMLESS = [
    # GDRCopy, GIN, SHARP, MSCCL and tuners are extras. A job that needs one fails with another message.
    Entry(
        "nccl.extra-missing",
        {
            r"Failed to initialize GDRCopy|GIN (?:only supports|requires GDRCopy|plugin does not support FI)"
            r"|GIN requires the OFI NET plugin|GDRCopy support not available": (
                "NET/OFI GIN only supports RDMA transport protocol."
            ),
            r"Failed to (?:open|resolve) (?:libgdrapi|GDRCopy)|GDRCOPY lib wrapper|sym failed on gdr_": (
                "Failed to open libgdrapi.so - cannot open shared object file"
            ),
            r"Cannot initialize CollNet|disabling CollNet|fails to share parent comms|SHARP coll init error"
            r"|SHARP (?:group create|int8)|sharp_coll_caps_query|WARN MSCCL|so disabling MSCCL": (
                "Cannot initialize CollNet, using point-to-point network instead"
            ),
            r"No NCCL_TUNER_CONFIG_PATH|Not configuring NCCL_TUNER_PLUGIN|Model is not supported for plat"
            r"|NET/OFI Failed to get tuner|NET/OFI .*histogram|Unable to use GIN|No NVML device handle": (
                "No NCCL_TUNER_CONFIG_PATH provided. Please populate NCCL_TUNER_CONFIG_PATH"
            ),
            r"CUDA some PFN functions|Retrieve cu\w+ (?:version \d+ )?failed|NET/MLX5: (?:lib|Call to)"
            r"|dlvsym failed on|relaxed order memory access requested|NPKIT_DUMP_DIR|Could not read node #": (
                "CUDA some PFN functions not found in the library"
            ),
            r"NET/OFI (?:CUDA flush enabled|AWS platform priority|fi_open_ops for EFA|Could not capture a"
            r"|Retrieving option endpoint|Could not set FI_OPT_MAX_MSG|Failed to retrieve maximum write)": (
                "NET/OFI CUDA flush enabled"
            ),
            r"LL cutoff points not detected|net chunk size for unsupported arch|Disabling clique-based"
            r"|not dumping Rome model|Unable to create thread context due to old driver": (
                "LL cutoff points not detected for a supported arch gfx942"
            ),
        },
    ),
    Entry(
        "nccl.setting-adjusted",
        {
            r"mismatch recommended": (
                "NCCL/NET (shim) mismatch recommended: NCCL_NVLS_ENABLE=0 (expected unset)"
            ),
            r"NCCL WARN .*(?:is being ignored|, ignoring|using default|defaulting to|is deprecated|cap it to"
            r"|Limiting value|set (?:it|both) to|greater than the maximum allowed|Unsetting POLICY"
            r"|falling back to graph|Ignoring SHM locality|PARAM: Duplicate|used before initialized)": (
                "NCCL WARN NCCL_WORK_FIFO_BYTES=1000 is being ignored because it is not a power of 2."
            ),
            r"NCHANNELS set by environment is ignored|User asked for a m\w+ of \d+ channels"
            r"|falling back to simple order": (
                "NCCL_MIN_NCHANNELS set by environment is ignored due to less than 8 GPUs."
            ),
            # Older releases of RCCL ask for this word, which the kernel does not know.
            r'Missing "amd_iommu=on" from': 'Missing "amd_iommu=on" from kernel command line',
            r"using dlid as fallback|Resiliency is enabled on a|has a different number of devices"
            r"|not dumping topology|NCCL WARN (?:NET/OFI pciPath: )?Could not find real path of": (
                "Warning: remote FLID configured as zero, using dlid as fallback"
            ),
            # A port scanner or health probe knocked at one of NCCL's ports.
            r"socketFinalizeAccept.*wrong magic": "socketFinalizeAccept: wrong magic 474554 != 564ab9f2",
        },
    ),
    Entry(
        "nccl.closing",
        {
            r"\] Accept failed Resource temporarily|(?:progressing|execute) operation[= ]Close\b": (
                "[Service thread] Accept failed Resource temporarily unavailable"
            ),
            r"NCCL WARN (?:commDestroySync|commReclaim|ncclProxyStop|Legacy IPC cleanup|rank \d+ deregister"
            r"|\[Service thread\] (?:shm close|proxy ops shm)|\[Proxy Service\] proxyDestroy|SHARP deregmr"
            r"|Failed to (?:close UCX|receive close)|NET/IB: (?:Resiliency context is|There are still))": (
                "NCCL WARN commReclaim: comm 0x55 (rank = 0) in abort, error 3"
            ),
            r"NET/OFI (?:GIN: )?(?:.*(?:Failed|Unable) to (?:close|deallocate|delete MR)|.*destructor: "
            r"|.*not released|MR cache destroyed|ep was already closed|Finalizing already|Closing \w+_comm"
            r"|.*[dD]e-?regist|cu(?:MemFree|StreamDestroy) |pthread_mutex_destroy)": (
                "NET/OFI Closing send_comm 0x55 with inflight requests. Invalidating domain"
            ),
        },
    ),
]
