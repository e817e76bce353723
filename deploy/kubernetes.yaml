# A pipeline with probes. The image's entry point is `kpipe run APP`, as in demo/Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 35 # kpipe drains for up to 25 s
      containers:
        - name: shop
          image: shop:1 # yours
          args: [--health-port, "8080", --health-host, 0.0.0.0]
          env:
            - {name: KAFKA_BOOTSTRAP_SERVERS, value: "kafka:9092"}
            - {name: KAFKA_CONSUMER_GROUP, value: shop}
            - {name: OTEL_TRACES_EXPORTER, value: none}
          ports:
            - {name: health, containerPort: 8080}
          # The server starts after the lifespans, which get five minutes here.
          startupProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          # It passes during an outage of Kafka or a sink, which a restart would not mend.
          livenessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
          # A rollout waits until the new pod has joined its group and reaches its dependencies.
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
