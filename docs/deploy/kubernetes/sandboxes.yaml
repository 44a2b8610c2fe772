# The namespace for the Pods of runs and sandboxes. Put nothing else in it.
apiVersion: v1
kind: Namespace
metadata:
  name: sallyport-sandboxes
  labels:
    # A profile with root needs "baseline"; see "Disks and root" in docs/kubernetes.md.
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
# The witness Pods of a canary test may connect to every Pod in this namespace, so only
# the canary Pod's own isolation can block a connection between it and a witness.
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
