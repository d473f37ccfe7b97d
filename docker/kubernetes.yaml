# Tidings as a sidecar, beside a workload with which it shares a workspace.
# Push the image to your registry, name it below, and put your own container in the place of "workload".
#
#   kubectl create secret generic tidings \
#     --from-literal=signing-key=$(openssl rand -hex 32) --from-literal=publish-token=$(openssl rand -hex 32)
#   kubectl apply -f docker/kubernetes.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tidings-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 2Gi }
---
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
        # Both containers are in this group, and so is every file in the workspace. With a umask of 002 in
        # both, each can edit what the other has written.
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        # It must not mount "tokens": whoever has the key can grant anything.
        - name: workload
          image: busybox:1.37
          command: [sh, -c, "umask 002 && exec sleep infinity"]
          volumeMounts:
            - { name: workspace, mountPath: /workspace }
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
        - name: tidings
          image: tidings:0.4.0
          ports:
            - { name: http, containerPort: 7480 }
          env:
            - { name: TIDINGS_SIGNING_KEY_FILE, value: /secrets/signing-key }
            - { name: TIDINGS_PUBLISH_TOKEN_FILE, value: /secrets/publish-token }
            - { name: TIDINGS_WRITABLE, value: "true" }
            - { name: TIDINGS_UMASK, value: "002" }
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
            runAsUser: 65532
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
