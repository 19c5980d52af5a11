# Makes KEDA's HPA apply a size that is within 10% of the present one, which it otherwise ignores. It needs KEDA 2.18,
# and Kubernetes 1.35, or 1.33 with the feature gate HPAConfigurableTolerance.
#
#   kubectl patch scaledobject api --type=merge --patch-file deploy/keda/no-tolerance.yaml
spec:
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp: {tolerance: 0}
        scaleDown: {tolerance: 0}
