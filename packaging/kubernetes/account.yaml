# The service account of a driver that runs in a pod. A user who submits needs the same rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: firesteel
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: firesteel
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete, deletecollection]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: firesteel
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: firesteel
subjects:
  - kind: ServiceAccount
    name: firesteel
