apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# The sidecar of Grafana's Helm chart loads a ConfigMap that has this label.
configMapGenerator:
  - name: tocsin-dashboard
    files: [dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {app.kubernetes.io/name: tocsin, grafana_dashboard: "1"}
