# docs/kubernetes.md says how to install this chart. No value here may be a secret.

image:
  # Required. Where you pushed the image that the Dockerfile builds.
  repository:
  # The default is the chart's appVersion. To pin a digest, write TAG@sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required. The witness's permanent name, such as witness.example.org.
name:
# The algorithm of its keys: ed25519 or ml-dsa-44. The keys are made in the volume, and are in no Secret.
keyType: ed25519

# Required, one or both. The public keys of the Counterfoil ledgers, and of the other C2SP logs, to cosign.
ledgers: []
logs: []

tls:
  # Required. A Secret with tls.crt and tls.key.
  secretName:

# More options of `counterfoil-witness serve`, as its TOML file has them.
config: {}
  # max-connections: 8192

# More variables for the witness, such as RUST_LOG.
env: []

# 1, or 0 to stop the witness. Two processes with one key could cosign two histories.
replicas: 1

# Set these for one start after the volume was restored, and then remove them.
restore:
  # The volume is an old copy, such as a snapshot.
  restored: false
  # For each origin, the text of the last checkpoint that this witness cosigned, as a monitor or an auditor has it.
  resumeFrom: []
  # The origins for which this witness has never cosigned anything.
  neverSigned: []

# The keys, and all that the witness has signed. The claim stays when the release is uninstalled.
persistence:
  size: 20Gi
  # The default is the cluster's default class.
  storageClass: ""
  # With this mode no second pod can mount the volume. Use ReadWriteOnce only if your storage has no CSI driver.
  accessMode: ReadWriteOncePod

resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 2Gi

# The ledger and its auditors connect here. The witness is public, and authenticates nobody.
service:
  type: ClusterIP
  port: 7421
  annotations: {}
  loadBalancerSourceRanges: []

# A PodMonitor for the Prometheus Operator. The job is named counterfoil-witness, as deploy/alerts.yml expects.
podMonitor:
  enabled: false
  labels: {}
  # How Prometheus checks the certificate: at least its serverName.
  tlsConfig: {}

# Use "[::]" in a cluster that has only IPv6.
listenAddress: 0.0.0.0

affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}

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
