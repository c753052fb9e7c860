# An application with the agent as a native sidecar (Kubernetes 1.29 or later). The agent sees and
# holds this pod alone. The namespace must be exempt from Pod Security's `baseline` level.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-policies
data:
  shop.yml: |
    policy: shop
    select: containers  # With --scope pod: this pod's, from their first instruction.
    builtin: [disallow-write-core-pattern]
    files: [{path: /etc/shadow}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      initContainers:
        # Keep it first, so that it covers the other init containers too.
        - name: agent
          image: localhost/agent:0.1.0
          restartPolicy: Always
          args:
            - run
            - --scope=pod
            - --policy=/etc/agent/policies
            - --pod-info=/etc/agent/pod
            - --hash=none  # The other containers' files are out of its reach.
            - --ring-size=2M
          # It passes once the self-test has seen its events and its denial. Nothing else starts before.
          startupProbe:
            exec: {command: [agent, status]}
            periodSeconds: 2
            timeoutSeconds: 15
            failureThreshold: 150
          securityContext:
            capabilities:
              drop: [ALL]
              add:
                - BPF      # To create maps and load programs.
                - PERFMON  # For programs that trace, or that run as an LSM.
            runAsUser: 0  # Kubernetes gives added capabilities only to root.
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: agent-state, mountPath: /run/agent}
            - {name: agent-policies, mountPath: /etc/agent/policies, readOnly: true}
            - {name: agent-pod, mountPath: /etc/agent/pod, readOnly: true}
            - name: agent-containers
              mountPath: /run/containerd/io.containerd.runtime.v2.task/k8s.io
              readOnly: true
      containers:
        - name: app
          image: nginx
      volumes:
        - name: agent-state
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        - name: agent-policies
          configMap: {name: shop-policies}
        # The pod's name and namespace.
        - name: agent-pod
          downwardAPI:
            items:
              - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
              - {path: name, fieldRef: {fieldPath: metadata.name}}
              - {path: uid, fieldRef: {fieldPath: metadata.uid}}
              - {path: labels, fieldRef: {fieldPath: metadata.labels}}
        # Its containers' names and images. This folder also opens the node's other containers to the
        # sidecar; remove it if `container.id` will do. k3s has it under /run/k3s/containerd.
        - name: agent-containers
          hostPath: {path: /run/containerd/io.containerd.runtime.v2.task/k8s.io, type: Directory}
