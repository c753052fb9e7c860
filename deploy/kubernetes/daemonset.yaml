# Generated from ../helm/agent. Apply its crds folder too.
apiVersion: v1
kind: Namespace
metadata: {name: agent, labels: {pod-security.kubernetes.io/enforce: privileged}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: "agent"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agent-rules, namespace: "agent"}
data:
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
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agent-policies, namespace: "agent"}
data:
  default.yml: |
    policy: default-namespace
    select: {pod: {namespace: default}}
    privileged: true  # Only the rules below, so that pods that mount go on working.
    builtin: [disallow-write-core-pattern]
    files: [{path: /etc/ld.so.preload, access: [write]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: agent}
rules:
  # The node's own pods, and the Services and pods that rules name.
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [agent.internal], resources: [runtimepolicies, clusterruntimepolicies], verbs: [list, watch]}
  - {apiGroups: [crd.varmor.org], resources: [varmorpolicies, varmorclusterpolicies], verbs: [list, watch]}
  # Each agent writes its node's report, and the elected one sums them up.
  - {apiGroups: [agent.internal], resources: [nodepolicyreports], verbs: [create, patch, list, watch, delete]}
  - {apiGroups: [agent.internal], resources: [runtimepolicies/status, clusterruntimepolicies/status], verbs: [patch]}
  - {apiGroups: [crd.varmor.org], resources: [varmorpolicies/status, varmorclusterpolicies/status], verbs: [patch]}
  # Denials, for `kubectl describe pod`.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agent}
subjects: [{kind: ServiceAccount, name: agent, namespace: "agent"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: agent, namespace: "agent"}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [agent-status], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: agent, namespace: "agent"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent}
subjects: [{kind: ServiceAccount, name: agent, namespace: "agent"}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: "agent"}
spec:
  selector:
    matchLabels: {app: agent}
  # One agent on a node at a time. The new one takes over the old one's pinned policies.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {app: agent}
    spec:
      hostPID: true  # To name the processes that are older than the agent, and to hash programs.
      serviceAccountName: agent
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      imagePullSecrets: []
      containers:
        - name: agent
          image: localhost/agent:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --kubernetes
            - --policy=/etc/agent/policies
            - --rules=/etc/agent/rules
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          startupProbe:
            exec: {command: [agent, status]}
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 60
          readinessProbe:
            exec: {command: [agent, status]}
            periodSeconds: 60
            timeoutSeconds: 15
          securityContext:
            capabilities:
              drop: [ALL]
              add:
                - BPF              # To create maps and load programs.
                - PERFMON          # For programs that trace, or that run as an LSM.
                - SYS_PTRACE       # To reach a process's program through /proc, for its digest.
                - DAC_READ_SEARCH  # To read that program, whoever owns it.
                - SYSLOG           # For the kernel's addresses, which the rootkit checks need.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}  # The default forbids pinning in /sys/fs/bpf.
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"50m","memory":"64Mi"}}
          volumeMounts:
            - {name: state, mountPath: /run/agent}
            - {name: pins, mountPath: /sys/fs/bpf}
            - {name: tracefs, mountPath: /sys/kernel/tracing}
            - {name: spool, mountPath: /var/lib/agent}
            - {name: containerd, mountPath: /run/containerd/io.containerd.runtime.v2.task, readOnly: true}
            - {name: k3s, mountPath: /run/k3s/containerd/io.containerd.runtime.v2.task, readOnly: true}
            - {name: cri-o, mountPath: /run/containers/storage, readOnly: true}
            - {name: policies, mountPath: /etc/agent/policies, readOnly: true}
            - {name: rules, mountPath: /etc/agent/rules, readOnly: true}
      volumes:
        # On the node, so that the next pod takes over, and `agent hook` finds the socket.
        - name: state
          hostPath: {path: /run/agent, type: DirectoryOrCreate}
        # Policies stay in force here while the pod restarts or is upgraded.
        - name: pins
          hostPath: {path: /sys/fs/bpf, type: Directory}
        # For kretprobes that have room for many calls, where the kernel has no BPF trampolines.
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        # What a network output has yet to deliver waits here, through a restart of the pod.
        - name: spool
          hostPath: {path: /var/lib/agent, type: DirectoryOrCreate}
        # Names and images. The folder of a runtime that the node doesn't have stays empty.
        - name: containerd
          hostPath: {path: /run/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate}
        - name: k3s
          hostPath: {path: /run/k3s/containerd/io.containerd.runtime.v2.task, type: DirectoryOrCreate}
        - name: cri-o
          hostPath: {path: /run/containers/storage, type: DirectoryOrCreate}
        - {"configMap":{"name":"agent-policies"},"name":"policies"}
        - {"configMap":{"name":"agent-rules"},"name":"rules"}
