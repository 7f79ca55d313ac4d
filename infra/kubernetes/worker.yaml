# A worker keeps nothing on disk, and hands its partitions over when it is stopped. The Service is only for scraping.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: goalguard-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: goalguard
      app.kubernetes.io/component: worker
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
        - name: worker
          image: goalguard
          args: [worker, --host, 0.0.0.0, --port, "8751"]
          ports:
            - {name: http, containerPort: 8751}
          envFrom:
            - configMapRef: {name: goalguard}
          env:
            - {name: GOALGUARD_SECRET_FILE, value: /secrets/secret}
            - {name: GOALGUARD_KAFKA_USER, value: goalguard-worker}
            - {name: GOALGUARD_KAFKA_PASSWORD_FILE, value: /secrets/kafka-password}
            - name: GOALGUARD_ALERT_URLS
              valueFrom: {secretKeyRef: {name: goalguard, key: alert-urls, optional: true}}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: secrets
          secret:
            secretName: goalguard
            defaultMode: 288  # 0440
            items:
              - {key: secret, path: secret}
              - {key: worker-kafka-password, path: kafka-password}
---
apiVersion: v1
kind: Service
metadata:
  name: goalguard-worker
  labels: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: worker}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: worker}
  ports:
    - {name: http, port: 8751}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: goalguard-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: worker}
