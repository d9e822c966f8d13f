apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tocsin-worker
  labels:
    app.kubernetes.io/name: tocsin
spec:
  scaleTargetRef:
    kind: StatefulSet
    name: tocsin-worker
  # Never zero: timers fire only while a worker runs.
  minReplicaCount: 2
  # kafka.partitions. A further worker would own nothing.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # Slowly: a new worker copies its share of the state before it takes any load.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies:
            - {type: Pods, value: 2, periodSeconds: 300}
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies:
            - {type: Pods, value: 1, periodSeconds: 900}
  triggers:
    # Not KEDA's Kafka scaler, because a rebuild renames the consumer groups.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(tocsin_stage_lag)
        threshold: "2000"
