# A sidecar for the volume claim "workspace", which keeps its data in the claim "tidings-data".
# Push the image to your registry, name it below, and put your own container beside it.
#
#   kubectl create secret generic tidings \
#     --from-literal=signing-key=$(openssl rand -hex 32) --from-literal=publish-token=$(openssl rand -hex 32)
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidings
spec:
  replicas: 1
  # Two servers cannot share the data volume, so the old one has to end first.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: tidings }
  template:
    metadata:
      labels: { app: tidings }
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that begin with TIDINGS_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        # Yours mounts "workspace" too, but not "tokens": whoever has the key can grant anything.
        - name: tidings
          image: tidings:0.3.0
          ports:
            - { name: http, containerPort: 7480 }
          env:
            - { name: TIDINGS_SIGNING_KEY_FILE, value: /secrets/signing-key }
            - { name: TIDINGS_PUBLISH_TOKEN_FILE, value: /secrets/publish-token }
            - { name: TIDINGS_WRITABLE, value: "true" }
            - { name: TIDINGS_DATA, value: /data }
            - { name: TIDINGS_LOG_FORMAT, value: json }
            # These are held in memory, so they must stay well within its limit below.
            - { name: TIDINGS_MAX_STORED, value: 128MiB }
            - { name: TIDINGS_MAX_UNSENT, value: 128MiB }
          volumeMounts:
            - { name: workspace, mountPath: /workspace }
            - { name: data, mountPath: /data }
            - { name: tokens, mountPath: /secrets, readOnly: true }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: workspace
          persistentVolumeClaim: { claimName: workspace }
        - name: data
          persistentVolumeClaim: { claimName: tidings-data }
        - name: tokens
          secret: { secretName: tidings }
---
apiVersion: v1
kind: Service
metadata:
  name: tidings
spec:
  selector: { app: tidings }
  ports:
    - { name: http, port: 7480, targetPort: http }
