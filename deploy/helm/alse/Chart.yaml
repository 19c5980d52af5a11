apiVersion: v2
name: alse
description: Adaptive load shedding and scaling engine
version: 0.1.0
appVersion: 0.1.0
# For the sleep before a container stops.
kubeVersion: ">=1.30.0-0"
