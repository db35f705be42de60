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
# A member that is about to stop removes itself from the Service. RBAC cannot say "remove only", so
# this policy does: a kubelet's credential may drop its own addresses, but not the last one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drainward-leave
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", discovery.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [endpoints, endpointslices]
        resourceNames: [kubernetes]
  matchConditions:
    # So it can never block an apiserver.
    - name: kubelet
      expression: request.userInfo.?username.orValue('').startsWith('system:node:')
  variables:
    # Each is the old object's, then the new one's. The slice has no subsets.
    - name: holders
      expression: '[dyn(oldObject), dyn(object)].map(one, has(one.subsets) ? one.subsets[0] : one)'
    - name: listed
      expression: variables.holders.map(one, one.?endpoints.orValue(one.?addresses.orValue([])))
    - name: removed
      expression: >-
        variables.listed[0].filter(one, !(one in variables.listed[1]))
        .map(one, has(one.ip) ? one.ip : one.addresses[0])
  validations:
    - message: a member may only remove addresses from the kubernetes Service
      expression: >-
        variables.listed[1].all(one, one in variables.listed[0]) &&
        size(dyn(object).?subsets.orValue([])) == size(dyn(oldObject).?subsets.orValue([])) &&
        size(dyn(object).?subsets.orValue([])) <= 1 &&
        variables.holders[0].?ports == variables.holders[1].?ports &&
        variables.holders[0].?notReadyAddresses == variables.holders[1].?notReadyAddresses &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - message: the last address stays in the kubernetes Service
      expression: size(variables.listed[1]) > 0
    # Each member has a Role that names its addresses.
    - message: a member may only remove its own address from the kubernetes Service
      expression: >-
        variables.removed.all(ip, authorizer.group('drainward.io').resource('addresses')
        .namespace(request.namespace).name(ip).check('remove').allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drainward-leave
spec:
  policyName: drainward-leave
  validationActions: [Deny]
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
---
# Only members are bound to this, each by name. It comes and goes with the policy that limits it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-leave
rules:
  - apiGroups: ["", discovery.k8s.io]
    resources: [endpoints, endpointslices]
    resourceNames: [kubernetes]
    verbs: [get, patch]
---
# An agent frees the Lease of a leader that it has killed. No kubelet may write these Leases, so it
# acts as this user, who has no other right. Only members are bound to this, each by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-leaders
rules:
  - apiGroups: [""]
    resources: [users]
    resourceNames: ["drainward:leaders"]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward-leaders
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-controller-manager, kube-scheduler]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-leaders
  namespace: kube-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-leaders }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "drainward:leaders" }
