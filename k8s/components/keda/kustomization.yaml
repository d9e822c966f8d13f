# Needs the prometheus component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scaling.yaml
patches:
  # Or every apply would undo the scaling.
  - target: {kind: StatefulSet, name: tocsin-worker}
    patch: |
      - {op: remove, path: /spec/replicas}
