# Apply before kamaji.jq, with a MySQL, PostgreSQL or NATS datastore. Without this patch kine exits
# at SIGTERM, and the apiserver goes on serving with no storage.
#   kubectl --namespace tenant-a patch deployment tenant-a --patch-file deploy/kamaji-kine.yaml
spec:
  template:
    spec:
      containers:
        - name: kine
          lifecycle:
            preStop:
              # The Pod's grace period less 3 s. With kamaji-prestop.yaml, make it 72.
              sleep: { seconds: 27 }
