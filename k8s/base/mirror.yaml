apiVersion: apps/v1
kind: Deployment
metadata:
  name: tocsin-mirror
  labels:
    app.kubernetes.io/component: mirror
spec:
  # One leads, and the other stands by.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: mirror
  template:
    metadata:
      labels:
        app.kubernetes.io/component: mirror
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tocsin
              app.kubernetes.io/component: mirror
      containers:
        - name: mirror
          image: tocsin
          args: [mirror]
          env:
            - name: TOCSIN_CONFIG
              value: /etc/tocsin/settings/tocsin.toml
            - name: TOCSIN_MIRROR__HOST
              value: 0.0.0.0
            - name: TOCSIN_MIRROR__PORT
              value: "8082"
            - name: TOCSIN_POSTGRES__URL
              valueFrom:
                secretKeyRef: {name: tocsin-postgres, key: url}
            - name: TOCSIN_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
          ports:
            - {name: http, containerPort: 8082}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Passes through an outage, which a restart would not mend.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          # Passes while the mirror leads or stands by.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          resources:
            requests: {cpu: 200m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/tocsin/settings, readOnly: true}
            - {name: kafka-tls, mountPath: /etc/tocsin/kafka, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: tocsin-settings}
        - name: kafka-tls
          secret: {secretName: tocsin-kafka-tls, optional: true, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tocsin-mirror
  labels:
    app.kubernetes.io/component: mirror
spec:
  maxUnavailable: 1
  # Or an outage of Kafka, in which no pod is ready, would block every drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: mirror
