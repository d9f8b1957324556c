{{- define "tensord.name" -}}
{{ contains "tensord" .Release.Name | ternary .Release.Name (print .Release.Name "-tensord") }}
{{- end }}

{{- define "tensord.selector" -}}
app.kubernetes.io/name: tensord
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "tensord.metadata" -}}
name: {{ include "tensord.name" . }}
labels:
  {{- include "tensord.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The GPUs are named, so that one that does not work stops the pod: `auto` would use the CPU. */}}
{{- define "tensord.args" -}}
- --listen=0.0.0.0:8000
- --admin-listen=127.0.0.1:8002
- --log-format=json
- --shutdown-grace={{ int .Values.shutdown.graceSeconds }}s
- --shutdown-timeout={{ int .Values.shutdown.timeoutSeconds }}s
{{- range until (int .Values.gpu.count) }}
- --device={{ $.Values.gpu.module }}:{{ . }}
{{- end }}
{{- range .Values.models }}
- {{ print "--model=" . | quote }}
{{- end }}
{{- if .Values.repository }}
- --model-repository=/models
{{- end }}
{{- if .Values.keys.secretName }}
{{- with .Values.keys.api }}
- --api-key-file=/keys/{{ . }}
{{- end }}
{{- with .Values.keys.admin }}
- --admin-key-file=/keys/{{ . }}
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "tensord.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- with int .Values.gpu.count }}
{{- $name := get (dict "cuda" "nvidia.com/gpu" "rocm" "amd.com/gpu") $.Values.gpu.module }}
{{- $limits := dict (required "gpu.module must be cuda or rocm" $name) . }}
{{- $resources = merge $resources (dict "limits" $limits) }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
