# What every pod may do. Whatever no policy here allows is denied, in both directions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tocsin
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tocsin
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 9092, endPort: 9098} # Kafka
        - {port: 5432} # PostgreSQL
        - {port: 4318} # OTLP
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tocsin
              app.kubernetes.io/component: worker
      ports:
        - {port: 8081}
---
# The push providers, the mail relay and the JWKS address. Web Push endpoints come from users, so private and
# link-local addresses are left out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tocsin-internet
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tocsin
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [worker, serve]}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
      ports:
        - {port: 443}
        - {port: 465}
        - {port: 587}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tocsin-worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tocsin
      ports:
        - {port: 8081}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tocsin-serve
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tocsin
      app.kubernetes.io/component: serve
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              tocsin-client: "true"
      ports:
        - {port: 8080}
