# Both steps are safe to repeat, and the other pods wait for them.
apiVersion: batch/v1
kind: Job
metadata:
  name: tocsin-setup
  labels:
    app.kubernetes.io/component: setup
spec:
  backoffLimit: 10
  # A Job cannot be changed. Once this one is gone, the next apply runs it again.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      labels:
        app.kubernetes.io/component: setup
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: topics
          image: tocsin
          args: [topics, create]
          env:
            - name: TOCSIN_CONFIG
              value: /etc/tocsin/settings/tocsin.toml
            - name: TOCSIN_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/tocsin/settings, readOnly: true}
            - {name: kafka-tls, mountPath: /etc/tocsin/kafka, readOnly: true}
        - name: migrate
          image: tocsin
          args: [migrate]
          env:
            - name: TOCSIN_CONFIG
              value: /etc/tocsin/settings/tocsin.toml
            - name: TOCSIN_POSTGRES__URL
              valueFrom:
                secretKeyRef: {name: tocsin-postgres, key: url}
            - name: TOCSIN_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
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
