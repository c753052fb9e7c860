# Removes each node's pinned policies once its agent has stopped. A pod is ready when it has.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent-unload
  namespace: {{ quote .Release.Namespace }}
  {{- include "agent.hook" 1 | nindent 2 }}
spec:
  selector:
    matchLabels: {app: agent-unload}
  template:
    metadata:
      labels: {app: agent-unload}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      {{- include "agent.placement" . | nindent 6 }}
      initContainers:
        - name: unload
          {{- include "agent.image" . | nindent 10 }}
          args: [uninstall, unload]
          securityContext:
            capabilities: {drop: [ALL], add: [BPF]}
            {{- include "agent.confinement" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /run/agent}
            - {name: pins, mountPath: /sys/fs/bpf}
      containers:
        - name: idle
          {{- include "agent.image" . | nindent 10 }}
          args: [uninstall, idle]
          securityContext: {runAsUser: 65534, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        {{- include "agent.stateVolumes" . | nindent 8 }}
