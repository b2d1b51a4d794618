apiVersion: v2
name: fabricheck-bench
description: Check that GPU nodes are ready for distributed training, with collectives and an MoE all-to-all
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [nccl, rdma, infiniband, gpu, benchmark]
