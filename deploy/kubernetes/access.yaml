# The namespace, and all that the head may do in it. Workers get no access to the API.
apiVersion: v1
kind: Namespace
metadata:
  name: tunefork
  labels:
    # Whoever may create pods could otherwise create a privileged one.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tunefork-head
  namespace: tunefork
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tunefork-head
  namespace: tunefork
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tunefork-head
  namespace: tunefork
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tunefork-head
subjects:
  - kind: ServiceAccount
    name: tunefork-head
    namespace: tunefork
