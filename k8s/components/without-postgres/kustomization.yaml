# For events that come by Kafka or HTTP alone. List it after the other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: app.kubernetes.io/component=mirror}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: {name: any}
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: tocsin-setup}
      spec:
        template:
          spec:
            containers:
              - {name: migrate, $patch: delete}
