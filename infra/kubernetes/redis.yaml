# The read model. It is rebuilt from Kafka, so it needs no volume and no replica.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: goalguard-redis
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: goalguard
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8
          args: [redis-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
          ports:
            - {name: redis, containerPort: 6379}
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: goalguard, key: redis-password}}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: goalguard-redis
spec:
  selector: {app.kubernetes.io/name: goalguard, app.kubernetes.io/component: redis}
  ports:
    - {name: redis, port: 6379}
