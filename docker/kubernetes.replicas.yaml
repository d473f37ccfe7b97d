# Three replicas that share resources and apps through NATS. They serve no files.
# Push the image to your registry, and name it below. The NATS here is one server; for a cluster, see docs/scaling.md.
#
#   kubectl create secret generic tidings-replicas \
#     --from-literal=signing-key=$(openssl rand -hex 32) --from-literal=publish-token=$(openssl rand -hex 32)
#   kubectl apply -f docker/kubernetes.replicas.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidings-replicas
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: tidings-replicas }
  template:
    metadata:
      labels: { app: tidings-replicas }
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that begin with TIDINGS_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tidings
          image: tidings:0.4.0
          ports:
            - { name: http, containerPort: 7480 }
          env:
            - { name: TIDINGS_SIGNING_KEY_FILE, value: /secrets/signing-key }
            - { name: TIDINGS_PUBLISH_TOKEN_FILE, value: /secrets/publish-token }
            - { name: TIDINGS_NATS, value: "nats://tidings-nats:4222" }
            - { name: TIDINGS_LOG_FORMAT, value: json }
            # These are held in memory, so they must stay well within its limit below.
            - { name: TIDINGS_MAX_STORED, value: 128MiB }
            - { name: TIDINGS_MAX_UNSENT, value: 128MiB }
          volumeMounts:
            - { name: tokens, mountPath: /secrets, readOnly: true }
          # A pod that is to stop goes on serving until the Services have dropped it. It needs Kubernetes 1.30.
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: tokens
          secret: { secretName: tidings-replicas }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidings-replicas
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: tidings-replicas }
---
apiVersion: v1
kind: Service
metadata:
  name: tidings-replicas
spec:
  selector: { app: tidings-replicas }
  # An MCP session, a cursor and a reader of news belong to one replica.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 7480, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tidings-nats
spec:
  serviceName: tidings-nats
  replicas: 1
  selector:
    matchLabels: { app: tidings-nats }
  template:
    metadata:
      labels: { app: tidings-nats }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: nats
          image: nats:2.15-alpine
          args: [-js, -sd, /data, -m, "8222"]
          ports:
            - { name: client, containerPort: 4222 }
          volumeMounts:
            - { name: data, mountPath: /data }
          readinessProbe:
            httpGet: { path: /healthz, port: 8222 }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: tidings-nats
spec:
  selector: { app: tidings-nats }
  ports:
    - { name: client, port: 4222, targetPort: client }
---
# This NATS asks for no password, so only the replicas may reach it. Your network plugin must enforce policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tidings-nats
spec:
  podSelector:
    matchLabels: { app: tidings-nats }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: tidings-replicas }
