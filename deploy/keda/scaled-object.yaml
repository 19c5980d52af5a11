# KEDA applies the size that `alse scale --keda 0.0.0.0:9902` wants for its service "api".
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: api}
spec:
  scaleTargetRef: {name: api}
  minReplicaCount: 1
  maxReplicaCount: 1000
  # Add no `fallback`. While ALSE does not know, it answers with an error, and KEDA then keeps the present size.
  # With a fallback, KEDA before 2.17 sets the size to `fallback.replicas`, however large the fleet is.
  advanced:
    horizontalPodAutoscalerConfig:
      # ALSE has damped its answer already. The HPA still ignores a change within 10%: see no-tolerance.yaml.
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
