image:
  repository: localhost/agent
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The runtimes whose folders are mounted, for the names and images of containers. A node needs only
# one of them. Add `docker` for cri-dockerd.
runtimes: [containerd, k3s, cri-o]

# Sigma rules, and policies that aren't objects, by file name. A change applies without a restart.
rules: {}
policies: {}

# Each is an --output. Without any, events and alerts go to the pod's log.
outputs: []
# The names of Secrets for those outputs. Each is mounted at /etc/agent/secrets/NAME.
secrets: []

metrics:
  # Serves /metrics on the pod's address, and annotates the pod for Prometheus.
  enabled: false
  port: 9464

# Adds the capabilities that `agent respond`, --respond and --kill need.
responses: false

# Volumes, as in {configMap: {name: keys}} or {hostPath: {path: /var/lib/clamav}}. Either adds SYS_ADMIN.
# Certificates and manifests, for policies with require-signed:
trust: {}
# YARA rules and ClamAV databases, for the paths in onAccess. Raise the memory limit to 2Gi with them:
signatures: {}
onAccess: []

extraArgs: []
extraCapabilities: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
priorityClassName: system-node-critical
# How many nodes are upgraded at once. Their policies stay in force meanwhile.
maxUnavailable: 10%
