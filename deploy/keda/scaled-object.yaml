# KEDA applies the size that `alse scale --keda 0.0.0.0:9902` wants for its service "api".
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: api}
spec:
  scaleTargetRef: {name: api}
  minReplicaCount: 1
  maxReplicaCount: 1000
  # While ALSE does not know, it answers with an error, and the fleet must not shrink on that.
  fallback: {failureThreshold: 3, replicas: 1, behavior: currentReplicasIfHigher}
  advanced:
    horizontalPodAutoscalerConfig:
      # ALSE has damped its answer already.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies: [{type: Pods, value: 1000, periodSeconds: 15}]
        scaleDown:
          stabilizationWindowSeconds: 0
          policies: [{type: Percent, value: 100, periodSeconds: 15}]
  triggers:
    - type: external
      metricType: AverageValue
      metadata: {scalerAddress: "alse.alse:9902", service: api}
