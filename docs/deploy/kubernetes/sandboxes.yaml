# Sandboxes have a namespace to themselves. Put nothing else in it.
apiVersion: v1
kind: Namespace
metadata:
  name: sallyport-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: sallyport-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# A canary's witnesses may talk to every Pod here, so only a sandbox's own
# isolation can stop a connection between the two.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: witnesses
  namespace: sallyport-sandboxes
spec:
  podSelector:
    matchLabels:
      dev.sallyport/role: witness
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [podSelector: {}]
      ports: [port: 8421]
  egress:
    - to: [podSelector: {}]
      ports: [port: 8421]
