{{- if .Values.scaler.enabled }}
{{- $scaler := dict "root" . "part" "scaler" }}
{{- $name := include "alse.name" $scaler }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "alse.metadata" $scaler | nindent 2 }}
---
# The rules are those of deploy/kubernetes/rbac.yaml, which gives their reasons.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [alse.dev], resources: [adaptivescalers], verbs: [get, list, watch]}
  - {apiGroups: [alse.dev], resources: [adaptivescalers/status], verbs: [patch]}
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get, update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [alse-prometheus], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "alse.metadata" $scaler | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [alse-scaler], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "alse.metadata" $scaler | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
