apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tocsin
  labels:
    app.kubernetes.io/name: tocsin
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tocsin-metrics
  labels:
    app.kubernetes.io/name: tocsin
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tocsin
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: 9464}
