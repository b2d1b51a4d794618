apiVersion: v2
name: fabricheck-watch
description: Watch each node's links, test idle nodes in turn, take bad ones out and return mended ones
type: application
version: 0.2.0
appVersion: 0.2.0
# The policy that keeps a node to itself needs admission policies, and tokens that name their node.
kubeVersion: ">=1.30.0-0"
keywords: [nccl, rdma, infiniband, gpu, health]
