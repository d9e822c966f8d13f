apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scraping.yaml
  - alerts.yaml
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: app.kubernetes.io/name=tocsin}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: TOCSIN_TELEMETRY__PROMETHEUS_HOST, value: 0.0.0.0}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: TOCSIN_TELEMETRY__PROMETHEUS_PORT, value: "9464"}
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: metrics, containerPort: 9464}
