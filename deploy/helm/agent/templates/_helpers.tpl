{{- define "agent.image" -}}
image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Where a DaemonSet's pods run. */}}
{{- define "agent.placement" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{/* The rest of a security context, after its capabilities. */}}
{{- define "agent.confinement" -}}
runAsUser: 0
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
appArmorProfile: {type: Unconfined}  # The default forbids pinning in /sys/fs/bpf.
{{- end }}

{{- define "agent.stateVolumes" -}}
# On the node, so that the next pod takes over, and `agent hook` finds the socket.
- name: state
  hostPath: {path: /run/agent, type: DirectoryOrCreate}
# Policies stay in force here while the pod restarts or is upgraded.
- name: pins
  hostPath: {path: /sys/fs/bpf, type: Directory}
{{- end }}

{{/* Binds a role of that kind to the account of the same name. */}}
{{- define "agent.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .name }}, namespace: {{ .namespace | quote }}}]
{{- end }}

{{- define "agent.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
