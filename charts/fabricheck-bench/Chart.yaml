apiVersion: v2
name: fabricheck-bench
description: Check that GPU nodes are ready for distributed training, with collectives and an MoE all-to-all
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [nccl, rdma, infiniband, gpu, benchmark]
