{{- $namespace := .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: agent, namespace: {{ quote $namespace }}}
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
{{ include "agent.binding" (dict "kind" "ClusterRole" "name" "agent" "namespace" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: agent, namespace: {{ quote $namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [agent-status], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: agent, namespace: {{ quote $namespace }}}
{{ include "agent.binding" (dict "kind" "Role" "name" "agent" "namespace" $namespace) }}
