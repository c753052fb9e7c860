# The values that ../kubernetes/daemonset.yaml is generated with.
rules:
  downloads.yml: |
    title: Download tool run in a pod
    name: download-in-pod
    level: medium
    logsource: {product: linux, category: process_creation}
    detection:
      selection:
        orchestrator.type: kubernetes
        CommandLine|contains: ['curl ', 'wget ']
      condition: selection
policies:
  default.yml: |
    policy: default-namespace
    select: {pod: {namespace: default}}
    privileged: true  # Only the rules below, so that pods that mount go on working.
    builtin: [disallow-write-core-pattern]
    files: [{path: /etc/ld.so.preload, access: [write]}]
