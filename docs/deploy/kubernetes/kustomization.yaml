# A Kustomize base. docs/kubernetes.md has the overlay that adds the image, the settings and the keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access.yaml
  - sandboxes.yaml
  - gateway.yaml
