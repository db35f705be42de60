# The optional hook, after kamaji.jq. Kamaji has no field for it, so patch its Deployment:
#   kubectl --namespace tenant-a patch deployment tenant-a --patch-file deploy/kamaji-prestop.yaml
# With kine or Konnectivity, raise their sleep to 72 s in the same rollout, as docs/hosted.md shows.
# If the tenant lists one of them among its own containers, raise it in that list.
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 75
      containers:
        - name: kube-apiserver
          lifecycle:
            preStop:
              exec:
                # The grace period above, less the apiserver's --shutdown-delay-duration.
                command: [/opt/drainward/drainward, prestop, --grace-period=60s]
