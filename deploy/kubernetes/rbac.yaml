# All that `alse scale --kubernetes` may do. It can read only Secrets named alse-prometheus, and can change nothing
# of a workload but its size.
apiVersion: v1
kind: Namespace
metadata: {name: alse}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: alse, namespace: alse}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: alse}
rules:
  - {apiGroups: [alse.dev], resources: [adaptivescalers], verbs: [get, list, watch]}
  - {apiGroups: [alse.dev], resources: [adaptivescalers/status], verbs: [patch]}
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get, update]}
  # The scale subresource does not say how many pods are ready.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # Credentials for Prometheus. A Secret of another name needs a Role in its own namespace.
  - {apiGroups: [""], resources: [secrets], resourceNames: [alse-prometheus], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: alse}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: alse}
subjects: [{kind: ServiceAccount, name: alse, namespace: alse}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: alse, namespace: alse}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [alse-scaler], verbs: [get, update]}
  # Learned state, one for each AdaptiveScaler.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: alse, namespace: alse}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: alse}
subjects: [{kind: ServiceAccount, name: alse, namespace: alse}]
