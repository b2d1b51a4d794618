apiVersion: v2
name: fabricheck-labeler
description: Label the nodes of an InfiniBand pool with their torset, and with a domain for each tier above it
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"  # the fabric's tools run in a native sidecar
keywords: [infiniband, topology, torset, gpu]
