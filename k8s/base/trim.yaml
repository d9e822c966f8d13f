# It deletes events for good, so it is off until an overlay gives it an age and resumes it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tocsin-trim
  labels:
    app.kubernetes.io/component: trim
spec:
  suspend: true
  schedule: 17 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        metadata:
          labels:
            app.kubernetes.io/component: trim
        spec:
          restartPolicy: Never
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
            - name: trim
              image: tocsin
              args: [events, trim, --older-than, AGE]
              env:
                - name: TOCSIN_CONFIG
                  value: /etc/tocsin/settings/tocsin.toml
                - name: TMPDIR
                  value: /var/tmp/tocsin
                - name: TOCSIN_KAFKA__SASL_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: tocsin-kafka, key: password, optional: true}
              resources:
                requests: {cpu: 500m, memory: 1Gi}
                limits: {memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: scratch, mountPath: /var/tmp/tocsin}
                - {name: settings, mountPath: /etc/tocsin/settings, readOnly: true}
                - {name: kafka-tls, mountPath: /etc/tocsin/kafka, readOnly: true}
          volumes:
            - name: scratch
              emptyDir: {sizeLimit: 20Gi}
            - name: settings
              configMap: {name: tocsin-settings}
            - name: kafka-tls
              secret: {secretName: tocsin-kafka-tls, optional: true, defaultMode: 0440}
