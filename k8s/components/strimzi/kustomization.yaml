apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - topics.yaml
patches:
  - target: {kind: KafkaTopic}
    patch: |
      - op: add
        path: /metadata/labels
        value: {app.kubernetes.io/name: tocsin, strimzi.io/cluster: kafka}
