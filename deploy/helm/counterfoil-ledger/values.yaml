# docs/kubernetes.md says how to install this chart. No value here may be a secret.

image:
  # Required. Where you pushed the image that the Dockerfile builds.
  repository:
  # The default is the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required. The ledger's permanent name, as you gave it to `counterfoil-ledger init`.
origin:

# Set this only for the first install, with --set. It lets the pods start a new log on an empty bucket.
# Without it they only follow a log that is in the bucket, so a wrong bucket.url cannot start a second one.
bootstrap: false

keys:
  # Required. A Secret whose entry `keys` is the ledger's file of that name. All pods share it.
  secretName:

tls:
  # Required. A Secret with tls.crt and tls.key. The certificate must have the name by which clients reach the Service.
  secretName:

bucket:
  # Required. s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX.
  url:
  # A Secret whose entries become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  # Leave it empty if the service account has a cloud identity.
  secretName: ""

# Required. The text of the policy, with the witnesses and the quorum. Use --set-file policy=FILE.
policy:
# The authorities of the witnesses' certificates, in PEM. The default is the system's.
witnessCA: ""

# More options of `counterfoil-ledger serve`, as its TOML file has them. That includes oidc, workload and webhook.
config:
  # The ledger lets one address have a quarter of these, and each router is one address.
  max-connections: 32768
  # public-url: https://ledger.example.com:7420
  # retention: 400d
  # oidc:
  #   issuer: https://id.example.org/realms/main
  #   audience: counterfoil
  # webhook:
  #   - name: slack
  #     form: slack
  #     url-file: /etc/counterfoil/secrets/slack.url

files:
  # A Secret with the files that `config` names. It is mounted at /etc/counterfoil/secrets.
  secretName: ""

# More variables for the ledger, such as AWS_REGION or RUST_LOG.
env: []

# One leader, and the rest are standbys.
replicas: 3

# With OnDelete, a pod changes only when it is deleted, so that deploy/helm/restart-ledger.sh can take the standbys
# before the leader. RollingUpdate ignores which pod leads, and suits only changes within one version.
updateStrategy: OnDelete

# Each pod's index and cache. Leave room for the index beside `disk-cache`, which is 16 GiB by default.
persistence:
  size: 50Gi
  # The default is the cluster's default class.
  storageClass: ""

# The default caches and buffers take up to about 3 GiB.
resources:
  requests:
    cpu: "1"
    memory: 4Gi
  limits:
    memory: 4Gi

# How long a new pod may take to download its snapshot before it is restarted.
startupSeconds: 3600

# Clients connect here, and reach the leader through a router.
service:
  type: ClusterIP
  port: 7420
  annotations: {}
  loadBalancerSourceRanges: []

# HAProxy, which passes each connection to the leader without decrypting it.
router:
  image:
    repository: haproxy
    tag: "3.2"
    pullPolicy: IfNotPresent
  replicas: 2
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 512Mi

# A PodMonitor for the Prometheus Operator. The job is named counterfoil-ledger, as deploy/alerts.yml expects.
podMonitor:
  enabled: false
  labels: {}
  # A Secret whose entry `token` is an API token. It needs no role.
  tokenSecretName: ""
  # How Prometheus checks the certificate: at least its serverName.
  tlsConfig: {}

serviceAccount:
  # For a cloud identity that may use the bucket.
  annotations: {}

# Use "[::]" in a cluster that has only IPv6.
listenAddress: 0.0.0.0
clusterDomain: cluster.local

# With `required`, no two ledgers and no two routers share a node. `preferred` allows that in a small cluster.
antiAffinity: required
nodeSelector: {}
tolerations: []
priorityClassName: ""

# These four apply to the ledgers, and not to the routers.
podLabels: {}
podAnnotations: {}
extraVolumes: []
extraVolumeMounts: []

# On OpenShift, set the three numbers to null.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise every mount would walk through the volume, and let the group read the keys.
  fsGroupChangePolicy: OnRootMismatch
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
