{{- $folders := dict
  "containerd" "/run/containerd/io.containerd.runtime.v2.task"
  "k3s" "/run/k3s/containerd/io.containerd.runtime.v2.task"
  "cri-o" "/run/containers/storage"
  "docker" "/var/lib/docker/containers" }}
{{- /* The volumes that are mounted in /etc/agent, each under its name. */}}
{{- $settings := dict }}
{{- range $name := list "rules" "policies" }}
{{- if get $.Values $name }}{{ $_ := set $settings $name (dict "configMap" (dict "name" (print "agent-" $name))) }}{{ end }}
{{- end }}
{{- range $name := list "trust" "signatures" }}
{{- with get $.Values $name }}{{ $_ := set $settings $name . }}{{ end }}
{{- end }}
{{- $flags := dict "rules" "rules" "policies" "policy" "trust" "trust" "signatures" "signatures" }}
{{- if and .Values.onAccess (not .Values.signatures) }}{{ fail "onAccess has nothing to scan for; set signatures" }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: {{ quote .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app: agent}
  # One agent on a node at a time. The new one takes over the old one's pinned policies.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.maxUnavailable }}}
  template:
    metadata:
      labels: {app: agent}
      {{- if .Values.metrics.enabled }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: {{ quote .Values.metrics.port }}}
      {{- end }}
    spec:
      hostPID: true  # To name the processes that are older than the agent, and to hash programs.
      serviceAccountName: agent
      {{- include "agent.placement" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "agent.image" . | nindent 10 }}
          args:
            - run
            - --kubernetes
            {{- range $name, $_ := $settings }}
            - --{{ get $flags $name }}=/etc/agent/{{ $name }}
            {{- end }}
            {{- range .Values.onAccess }}
            - {{ print "--on-access=" . | quote }}
            {{- end }}
            {{- range .Values.outputs }}
            - {{ print "--output=" . | quote }}
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - --metrics=0.0.0.0:{{ .Values.metrics.port }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          {{- if .Values.metrics.enabled }}
          ports: [{name: metrics, containerPort: {{ .Values.metrics.port }}}]
          {{- end }}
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
                {{- if .Values.responses }}
                - KILL
                - NET_ADMIN        # To isolate.
                {{- end }}
                {{- if or .Values.trust .Values.onAccess }}
                - SYS_ADMIN        # For fanotify.
                {{- end }}
                {{- if .Values.onAccess }}
                - SETUID           # For the scanner's sandbox to leave root.
                - SETGID
                {{- end }}
                {{- range .Values.extraCapabilities }}
                - {{ quote . }}
                {{- end }}
            {{- include "agent.confinement" . | nindent 12 }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: state, mountPath: /run/agent}
            - {name: pins, mountPath: /sys/fs/bpf}
            - {name: tracefs, mountPath: /sys/kernel/tracing}
            - {name: spool, mountPath: /var/lib/agent}
            {{- if .Values.responses }}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- end }}
            {{- range .Values.runtimes }}
            - {name: {{ . }}, mountPath: {{ get $folders . }}, readOnly: true}
            {{- end }}
            {{- range $name, $_ := $settings }}
            - {name: {{ $name }}, mountPath: /etc/agent/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range $index, $name := .Values.secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/agent/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- include "agent.stateVolumes" . | nindent 8 }}
        # For kretprobes that have room for many calls, where the kernel has no BPF trampolines.
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        # What a network output has yet to deliver waits here, through a restart of the pod.
        - name: spool
          hostPath: {path: /var/lib/agent, type: DirectoryOrCreate}
        {{- if .Values.responses }}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- end }}
        # Names and images. The folder of a runtime that the node doesn't have stays empty.
        {{- range .Values.runtimes }}
        - name: {{ . }}
          hostPath: {path: {{ get $folders . }}, type: DirectoryOrCreate}
        {{- end }}
        {{- range $name, $volume := $settings }}
        - {{ merge (dict "name" $name) $volume | toJson }}
        {{- end }}
        {{- range $index, $name := .Values.secrets }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $name }}, defaultMode: 256}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
