# Two replicas on one PostgreSQL. Push the image to your registry and name it below, then make the secret:
#   kubectl create secret generic taskcost --from-literal=TASKCOST_STORE=postgresql://... \
#     --from-literal=TASKCOST_TOKEN=$(openssl rand -hex 32) --from-literal=TASKCOST_WRITE_TOKEN=$(openssl rand -hex 32)
apiVersion: apps/v1
kind: Deployment
metadata:
  name: taskcost
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: taskcost}
  template:
    metadata:
      labels: {app.kubernetes.io/name: taskcost}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: taskcost
          image: taskcost:0.1.0
          envFrom:
            - secretRef: {name: taskcost}
          env:
            # Named on its own, so that a pod without it fails rather than keep a ledger that dies with it.
            - name: TASKCOST_STORE
              valueFrom:
                secretKeyRef: {name: taskcost, key: TASKCOST_STORE}
          ports:
            - {name: http, containerPort: 4418}
            - {name: grpc, containerPort: 4417}
          # With TASKCOST_TLS_CERT, add `scheme: HTTPS` to both.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # Not /healthz: a restart does not bring the database back.
          livenessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: taskcost
spec:
  selector: {app.kubernetes.io/name: taskcost}
  ports:
    - {name: http, port: 4418, targetPort: http}
    - {name: grpc, port: 4417, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: taskcost
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: taskcost}
