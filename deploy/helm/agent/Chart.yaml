apiVersion: v2
name: agent
description: A Linux runtime security agent on every node, with policies as Kubernetes objects
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
