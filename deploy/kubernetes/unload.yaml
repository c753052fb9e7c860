# Generated from ../helm/agent.
---
# Removes each node's pinned policies once its agent has stopped. A pod is ready when it has.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent-unload
  namespace: "agent"
spec:
  selector:
    matchLabels: {app: agent-unload}
  template:
    metadata:
      labels: {app: agent-unload}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      imagePullSecrets: []
      initContainers:
        - name: unload
          image: localhost/agent:0.1.0
          imagePullPolicy: IfNotPresent
          args: [uninstall, unload]
          securityContext:
            capabilities: {drop: [ALL], add: [BPF]}
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}  # The default forbids pinning in /sys/fs/bpf.
          volumeMounts:
            - {name: state, mountPath: /run/agent}
            - {name: pins, mountPath: /sys/fs/bpf}
      containers:
        - name: idle
          image: localhost/agent:0.1.0
          imagePullPolicy: IfNotPresent
          args: [uninstall, idle]
          securityContext: {runAsUser: 65534, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        # On the node, so that the next pod takes over, and `agent hook` finds the socket.
        - name: state
          hostPath: {path: /run/agent, type: DirectoryOrCreate}
        # Policies stay in force here while the pod restarts or is upgraded.
        - name: pins
          hostPath: {path: /sys/fs/bpf, type: Directory}
