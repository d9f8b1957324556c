# Required: an image built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullSecrets: []

# Each is a --model. A pod fetches a Hugging Face id as it starts.
models: []
# The source of a volume that holds a model repository, which is mounted read-only. For example:
#   persistentVolumeClaim: {claimName: models}
repository: {}
# More flags, and more variables in Kubernetes' form, such as HF_TOKEN from a Secret.
extraArgs: []
env: []

# A Secret of yours, and the names of its entries that are key files. An empty name is left out.
keys:
  secretName: ""
  api: api-keys
  admin: ""

replicas: 2
# How many pods a drain of nodes may take at once.
maxUnavailable: 1
# An old pod goes only once a new one has loaded its models. Where there is no room for one more
# pod, as is usual with GPUs, swap the two numbers.
rollingUpdate: {maxUnavailable: 0, maxSurge: 1}

# Scales on the requests that wait in each pod, in place of `replicas`. It needs an adapter that
# serves the metric; see docs/scaling.md.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  metric: tensord_queued_requests
  queuedRequestsPerPod: 8

# The limit on CPU sets the number of threads. That on memory must hold the models,
# --max-inflight-bytes and --max-workspace-bytes, which by default take up to a quarter of it each.
resources:
  requests: {cpu: 2, memory: 4Gi}
  limits: {cpu: 2, memory: 4Gi}

# GPUs for each pod. The image must have the module.
gpu:
  count: 0
  module: cuda # or rocm
  runtimeClassName: ""

shutdown:
  # How long a pod goes on serving while the cluster stops sending to it.
  graceSeconds: 10
  # How long the requests that it has accepted then have.
  timeoutSeconds: 30

# How long a pod may take to fetch and load its models.
startupSeconds: 600

service:
  type: ClusterIP
  port: 8000

# Lets a gateway send each request to the pod with the shortest queue and the emptiest cache. The
# cluster needs the Gateway API Inference Extension; see docs/scaling.md.
inferencePool:
  enabled: false
  endpointPicker:
    name: "" # of its Service, in this namespace
    port: 9002
    # While it is away, the gateway chooses a pod itself. With FailClose, it drops the request.
    failureMode: FailOpen

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8000"
nodeSelector: {}
tolerations: []
