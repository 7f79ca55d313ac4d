# For the Prometheus Operator, so it is applied apart from the rest. See docs/operations.md.
# The Operator names each job after its Service, and the alert rules need those names.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: goalguard
  namespace: goalguard
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: goalguard}
  endpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: goalguard-prometheus, key: token}
