apiVersion: v2
name: nodepulse
description: A node lifecycle health controller for Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [node, lease, eviction, failover]
