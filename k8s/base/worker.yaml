apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tocsin-worker
  labels:
    app.kubernetes.io/component: worker
spec:
  replicas: 2
  # Kubernetes 1.30 requires a name here. Workers are reached by their IP, so no Service has it.
  serviceName: tocsin-worker
  # No worker waits for another to start. A rollout still replaces one at a time.
  podManagementPolicy: Parallel
  # A volume is only a copy, and one that no worker has would keep erased people.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      # worker.drain_timeout, 15 s to commit and leave the group, and the last telemetry export.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tocsin
              app.kubernetes.io/component: worker
      containers:
        - name: worker
          image: tocsin
          args: [worker]
          env:
            - name: TOCSIN_CONFIG
              value: /etc/tocsin/settings/tocsin.toml
            - name: TOCSIN_WORKER__STATE_DIR
              value: /var/lib/tocsin/state
            - name: TOCSIN_WORKER__HOST
              value: 0.0.0.0
            - name: TOCSIN_WORKER__PORT
              value: "8081"
            - name: TOCSIN_WORKER__ADVERTISED_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: TOCSIN_WORKER__INTERNAL_KEY
              valueFrom:
                secretKeyRef: {name: tocsin-internal, key: key}
            - name: TOCSIN_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
            - name: TOCSIN_EMAIL__PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-mail, key: password, optional: true}
            - name: TOCSIN_EMAIL__UNSUBSCRIBE_KEYS
              valueFrom:
                secretKeyRef: {name: tocsin-mail, key: unsubscribe-keys, optional: true}
          ports:
            - {name: http, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Fails when a partition stops making progress. A load of any length is progress.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          # Passes once the worker has taken over its share of the partitions, and loaded its standbys.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/tocsin}
            - {name: settings, mountPath: /etc/tocsin/settings, readOnly: true}
            - {name: kafka-tls, mountPath: /etc/tocsin/kafka, readOnly: true}
            # A whole folder, so that a replaced key arrives without a restart.
            - {name: providers, mountPath: /etc/tocsin/providers, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: tocsin-settings}
        - name: kafka-tls
          secret: {secretName: tocsin-kafka-tls, optional: true, defaultMode: 0440}
        - name: providers
          secret: {secretName: tocsin-providers, optional: true, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tocsin-worker
  labels:
    app.kubernetes.io/component: worker
spec:
  maxUnavailable: 1
  # A worker that takes partitions over is unready while it loads them. With AlwaysAllow, parallel
  # drains could evict it too, and so every worker.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: worker
