# Put an Ingress or load balancer with TLS and WebSockets in front of the Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: goalguard-gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: goalguard
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: gateway
          image: goalguard
          args: [gateway, --host, 0.0.0.0, --port, "8750"]
          ports:
            - {name: http, containerPort: 8750}
          envFrom:
            - configMapRef: {name: goalguard}
          env:
            - {name: GOALGUARD_SECRET_FILE, value: /secrets/secret}
            - {name: GOALGUARD_KAFKA_USER, value: goalguard-gateway}
            - {name: GOALGUARD_KAFKA_PASSWORD_FILE, value: /secrets/kafka-password}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: goalguard, key: redis-password}}
            - {name: GOALGUARD_REDIS, value: "redis://:$(REDIS_PASSWORD)@goalguard-redis:6379"}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: trust, mountPath: /trust, readOnly: true}
            - {name: scratch, mountPath: /tmp}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz, which needs a worker: with the workers down, the console and reports must still get through.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: trust, configMap: {name: goalguard-trust, optional: true}}
        - {name: scratch, emptyDir: {}}  # for replays and exports
        - name: secrets
          secret:
            secretName: goalguard
            defaultMode: 288  # 0440
            items:
              - {key: secret, path: secret}
              - {key: gateway-kafka-password, path: kafka-password}
---
apiVersion: v1
kind: Service
metadata:
  name: goalguard-gateway
  labels: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: gateway}
spec:
  selector: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 8750}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: goalguard-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: gateway}
