{{- range $name := list "rules" "policies" }}
{{- with get $.Values $name }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agent-{{ $name }}, namespace: {{ quote $.Release.Namespace }}}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
