# A KServe runtime for a storageUri that holds a repository in Triton's layout, with ONNX files or
# checkpoints. An InferenceService picks it with `runtime: tensord`.
#
#   sed 's|IMAGE$|YOUR-IMAGE|' deploy/kserve.yaml | kubectl apply -f -
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: triton, version: "2"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: IMAGE
      args:
        - --listen=0.0.0.0:8080
        - --model-repository=/mnt/models
        - --log-format=json
        # A Service named tensord-metrics would set TENSORD_METRICS_PORT, which is an option.
        - --allow-http=false
        - --allow-grpc=false
        - --allow-metrics=false
        # Together they fit in the 30 s that a pod has by default.
        - --shutdown-grace=5s
        - --shutdown-timeout=20s
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        timeoutSeconds: 5
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
