apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tensord.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tensord.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 300 }}
  template:
    metadata:
      labels:
        {{- include "tensord.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.shutdown.graceSeconds .Values.shutdown.timeoutSeconds 5 }}
      automountServiceAccountToken: false
      # A Service named tensord-http would set TENSORD_HTTP_PORT, which is an option.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tensord.selector" . | nindent 14 }}
      containers:
        - name: tensord
          image: {{ required "set image to one built from deploy/Dockerfile" .Values.image | quote }}
          args:
            {{- include "tensord.args" . | nindent 12 }}
          env:
            - {name: HF_HOME, value: /cache}
            - {name: TENSORD_KERNEL_CACHE, value: /cache}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8000}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: api}
            periodSeconds: 1
            failureThreshold: {{ int .Values.startupSeconds }}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: api}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: api}
            timeoutSeconds: 5
          resources:
            {{- include "tensord.resources" . | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: uploads, mountPath: /tmp}
            {{- if .Values.repository }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if .Values.keys.secretName }}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- end }}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: uploads, emptyDir: {}}
        {{- with .Values.repository }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with .Values.keys.secretName }}
        - name: keys
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
