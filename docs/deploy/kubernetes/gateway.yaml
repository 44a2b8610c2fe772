apiVersion: apps/v1
kind: Deployment
metadata:
  name: sallyport
  namespace: sallyport
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: sallyport}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sallyport}
    spec:
      serviceAccountName: sallyport
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sallyport}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The state folder must be private and writable. No volume is both, so create it inside one.
        - name: state
          image: sallyport
          command: [sh, -ec]
          args:
            - |
              umask 077
              mkdir -p /volume/state/keys
              cp /settings/config.yaml /volume/state
              cp /keys/* /volume/state/keys
          volumeMounts:
            - {name: state, mountPath: /volume}
            - {name: settings, mountPath: /settings}
            - {name: keys, mountPath: /keys}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: gateway
          image: sallyport
          args: [serve, --listen, ":8420"]
          env:
            - name: SALLYPORT_DATABASE_URL
              valueFrom: {secretKeyRef: {name: database, key: url}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SALLYPORT_REPLICA_ADDRESS
              value: "[$(POD_IP)]:8422"
          ports:
            - {name: https, containerPort: 8420}
            - {name: replicas, containerPort: 8422}
          volumeMounts:
            - {name: state, mountPath: /state, subPath: state}
            - {name: policies, mountPath: /state/policies}
            - {name: trust, mountPath: /state/trust}
            - {name: contracts, mountPath: /state/contracts}
            - {name: tmp, mountPath: /tmp}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means that the audit log accepts records and that a node has passed its canary test.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 5
          # The Service needs a moment to stop sending requests.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        # In memory, which keeps the log's key off the node's disk.
        - {name: state, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        - {name: tmp, emptyDir: {sizeLimit: 2Gi}}
        - {name: keys, secret: {secretName: keys}}
        - {name: settings, configMap: {name: settings}}
        - {name: trust, configMap: {name: trust}}
        - {name: policies, configMap: {name: policies}}
        - {name: contracts, configMap: {name: contracts, optional: true}}
---
apiVersion: v1
kind: Service
metadata:
  name: sallyport
  namespace: sallyport
spec:
  selector: {app.kubernetes.io/name: sallyport}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sallyport
  namespace: sallyport
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sallyport}
---
# Anyone may call the API, which requires a token. Only replicas may reach the replica port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sallyport
  namespace: sallyport
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sallyport}
  policyTypes: [Ingress]
  ingress:
    - ports: [port: 8420]
    - ports: [port: 8422]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: sallyport}
