apiVersion: v2
name: drainward
description: Takes a kube-apiserver out of its load balancer's pool before it stops
version: 0.3.0
appVersion: 0.3.0
