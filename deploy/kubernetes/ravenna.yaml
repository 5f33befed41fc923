apiVersion: v1
kind: Service
metadata: {name: ravenna}
spec:
  selector: {app: ravenna}
  ports:
    - {name: http, port: 8420}
    - {name: grpc, port: 8421}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ravenna}
spec:
  replicas: 3
  selector:
    matchLabels: {app: ravenna}
  template:
    metadata:
      labels: {app: ravenna}
    spec:
      # The service's own variables would start with RAVENNA_ too.
      enableServiceLinks: false
      # The pause in preStop, and then the time that a node may take to stop.
      terminationGracePeriodSeconds: 85
      securityContext: {runAsNonRoot: true, fsGroup: 8420}
      containers:
        - name: ravenna
          image: ravenna
          args: [serve, "--advertise=[$(POD_IP)]:8421"]
          # Requests still arrive for a moment after a pod is told to stop, so it serves on until they cease.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - configMapRef: {name: ravenna-settings}
            - secretRef: {name: ravenna}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: 8420}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8420}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: 8420}
            periodSeconds: 2
            timeoutSeconds: 2
          volumeMounts:
            - {name: cache, mountPath: /data}
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ravenna}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ravenna}
