{{- /* Helm waits for a Job, so this one waits for agent-unload. It then deletes what the agents have created. */}}
{{- $namespace := .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent-uninstall
  namespace: {{ quote $namespace }}
  {{- include "agent.hook" 0 | nindent 2 }}
{{- $rules := dict
  "ClusterRole" (list (dict "apiGroups" (list "agent.internal") "resources" (list "nodepolicyreports") "verbs" (list "deletecollection")))
  "Role" (list
    (dict "apiGroups" (list "apps") "resources" (list "daemonsets") "resourceNames" (list "agent-unload") "verbs" (list "get"))
    (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "agent-status") "verbs" (list "delete"))) }}
{{- range $kind, $own := $rules }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: agent-uninstall
  {{- if eq $kind "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
  {{- include "agent.hook" 0 | nindent 2 }}
{{- if $suffix }}
{{ include "agent.binding" (dict "kind" $kind "name" "agent-uninstall" "namespace" $namespace) }}
{{- else }}
rules: {{ toJson $own }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-uninstall
  namespace: {{ quote $namespace }}
  {{- include "agent.hook" 2 | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    spec:
      serviceAccountName: agent-uninstall
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.nodeSelector }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: finish
          {{- include "agent.image" . | nindent 10 }}
          args: [uninstall, finish, agent-unload]
          securityContext: {runAsUser: 65534, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
