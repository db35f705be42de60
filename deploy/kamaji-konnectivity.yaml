# Apply before kamaji.jq, with Konnectivity. Without this patch konnectivity-server exits
# at SIGTERM, and the apiserver goes on serving with no way to reach webhooks, exec and logs.
#   kubectl --namespace tenant-a patch deployment tenant-a --patch-file deploy/kamaji-konnectivity.yaml
spec:
  template:
    spec:
      containers:
        - name: konnectivity-server
          lifecycle:
            preStop:
              # The Pod's grace period less 3 s. With kamaji-prestop.yaml, make it 72.
              sleep: { seconds: 27 }
