# An overlay with every add-on. Copy it, and keep what you use.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tocsin
resources:
  - ../base
components:
  - ../components/prometheus
  - ../components/grafana
  - ../components/keda
  - ../components/strimzi
  - ../components/backup
configMapGenerator:
  - name: tocsin-settings
    behavior: replace
    files:
      - tocsin.toml
images:
  - name: tocsin
    newName: registry.example.com/tocsin
    newTag: 0.3.0
