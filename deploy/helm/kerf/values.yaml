# node: one kerfd on each node, on a Unix socket.
# replicas: a set of kerfd behind nginx. It needs remoteStore.url, and tls.secret or insecure.
mode: node

image:
  # Build the Dockerfile, and push the image to where the cluster can pull it.
  repository: kerf
  # The default is the chart's appVersion.
  tag: ""
  pullSecrets: []

# kerfd's configuration: see docs/operations.md. limits.store_bytes defaults to 80% of the storage.
config: {}

# kerfd takes its budgets and its threads from the limits.
resources:
  requests: {cpu: "2", memory: 8Gi}
  limits: {cpu: "2", memory: 8Gi}

storage:
  gibibytes: 50
  # For replicas: whether the cache outlives its pod, and in which storage class.
  persistent: false
  className: ""

remoteStore:
  # s3://BUCKET/PREFIX
  url: ""
  # Empty for Amazon S3.
  endpoint: ""
  region: us-east-1
  # A secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, annotate the service account.
  credentialsSecret: ""

tls:
  # A secret with tls.crt, tls.key and ca.crt. The certificate must be for the service's name,
  # NAME.NAMESPACE.svc, or in node mode for localhost.
  secret: ""
  # Require certificates that ca.crt has signed. The proxy shows tls.crt, which must allow that use.
  clientCertificates: false
# Lets replicas go without TLS.
insecure: false

rest:
  # Serve models over HTTP too: on port 7452, or in node mode on rest.sock beside the other socket.
  enabled: false

tokens:
  # A secret with tokens.json.
  secret: ""

serviceAccount:
  annotations: {}
# For kerfd, such as OTEL_EXPORTER_OTLP_ENDPOINT for traces.
env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []

node:
  # On each node. Workers mount the first, and join the group 65532.
  socketPath: /run/kerf
  storePath: /var/lib/kerf

replicas: 3
# Of the replicas, and of the proxies.
maxUnavailable: 1

proxy:
  image: nginx:1.28-alpine
  replicas: 2
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 1Gi}
  # How long a run waits for a replica that has gone silent. Keep it above keepalive_seconds, which is 20.
  runTimeoutSeconds: 60
  clusterDomain: cluster.local
  # The default is kube-dns.kube-system.svc in that domain.
  resolver: ""

# For replicas: runs `kerf gc`, which cleans up the bucket.
gc:
  # In cron's syntax. Empty for never.
  schedule: "17 3 * * *"
  # With tokens, it runs for each of these secrets, which have a tenant's admin token as KERF_TOKEN.
  tokenSecrets: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For the operator's selectors.
  labels: {}

networkPolicy:
  enabled: false
  # Who may call, and who may read the metrics, as a NetworkPolicy's "from".
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector: {}
