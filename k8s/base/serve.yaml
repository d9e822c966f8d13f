apiVersion: apps/v1
kind: Deployment
metadata:
  name: tocsin-serve
  labels:
    app.kubernetes.io/component: serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: serve
  template:
    metadata:
      labels:
        app.kubernetes.io/component: serve
    spec:
      terminationGracePeriodSeconds: 45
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
              app.kubernetes.io/component: serve
      containers:
        - name: serve
          image: tocsin
          args: [serve]
          env:
            - name: TOCSIN_CONFIG
              value: /etc/tocsin/settings/tocsin.toml
            - name: TOCSIN_SERVE__HOST
              value: 0.0.0.0
            - name: TOCSIN_SERVE__PORT
              value: "8080"
            - name: TOCSIN_WORKER__INTERNAL_KEY
              valueFrom:
                secretKeyRef: {name: tocsin-internal, key: key}
            - name: TOCSIN_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
            - name: TOCSIN_EMAIL__UNSUBSCRIBE_KEYS
              valueFrom:
                secretKeyRef: {name: tocsin-mail, key: unsubscribe-keys, optional: true}
          # The keys of the ingest API, the gateway and the console, as TOCSIN_* variables.
          envFrom:
            - secretRef: {name: tocsin-serve}
          ports:
            - {name: http, containerPort: 8080}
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
          # Holds back a pod that has never reached Kafka. An outage must not empty the Service.
          readinessProbe:
            httpGet: {path: "/readyz?once", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # The Service needs a moment to stop sending requests here.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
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
  name: tocsin-serve
  labels:
    app.kubernetes.io/component: serve
spec:
  maxUnavailable: 1
  # Or an outage of Kafka, in which no pod is ready, would block every drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: serve
---
apiVersion: v1
kind: Service
metadata:
  name: tocsin
spec:
  selector:
    app.kubernetes.io/name: tocsin
    app.kubernetes.io/component: serve
  ports:
    - {name: http, port: 80, targetPort: http}
