# From `drainward manifest service-policy`. It needs Kubernetes 1.30.
# An apiserver leaves the `kubernetes` Service when it stops, and lists itself again when it has
# restarted. This policy refuses that while the member is withdrawn, and the apiservers log each
# refusal. It refuses only a write that does nothing else, so it never empties the Service, keeps a
# dead member in it or keeps a new one out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drainward-service
spec:
  # An error in here leaves the Service as it would be with no policy.
  failurePolicy: Ignore
  paramKind: { apiVersion: v1, kind: Node }
  matchConstraints:
    # The apiserver writes the EndpointSlice only after the Endpoints, so this covers both.
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [endpoints]
        resourceNames: [kubernetes]
  matchConditions:
    - name: default-namespace
      expression: request.namespace == 'default'
  variables:
    # An agent writes a time, and the addresses to keep out until then. `self` is its Node's.
    - name: words
      expression: params.metadata.?annotations[?'drainward.io/unlist'].orValue('').split(' ')
    # A policy has no clock, but each write is dated. So a dead agent's annotation lapses.
    - name: isCurrent
      expression: >-
        variables.words[0] != '' &&
        object.metadata.managedFields.all(write, timestamp(write.time) < timestamp(variables.words[0])) &&
        object.metadata.managedFields.exists(write, timestamp(write.time) + duration('5m') > timestamp(variables.words[0]))
    - name: withdrawn
      expression: >-
        variables.words +
        params.status.?addresses.orValue([]).map(one, 'self' in variables.words, one.address)
    - name: before
      expression: oldObject.?subsets[?0].?addresses.orValue([]).map(one, one.ip)
    - name: after
      expression: object.?subsets[?0].?addresses.orValue([]).map(one, one.ip)
    - name: added
      expression: variables.after.filter(ip, !(ip in variables.before))
  validations:
    - message: drainward keeps a withdrawn member out of the kubernetes Service
      expression: >-
        !variables.isCurrent ||
        size(variables.before) == 0 ||
        size(variables.added) == 0 ||
        variables.before.exists(ip, !(ip in variables.after)) ||
        variables.added.exists(ip, !(ip in variables.withdrawn))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drainward-service
spec:
  policyName: drainward-service
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchExpressions:
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
---
# An agent has its kubelet's credential. This lets it see that the policy is there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-service
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [drainward-service]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainward-service
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward-service }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
