{{- with .Values.inferencePool }}
{{- if .enabled }}
{{- if and $.Values.keys.secretName $.Values.keys.api }}
{{- fail "the endpoint picker reads /metrics with no key: set keys.api to \"\", and check keys at the gateway" }}
{{- end }}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  {{- include "tensord.metadata" $ | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tensord.selector" $ | nindent 6 }}
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: {{ required "set inferencePool.endpointPicker.name to the picker's Service" .endpointPicker.name | quote }}
    port: {number: {{ int .endpointPicker.port }}}
    failureMode: {{ quote .endpointPicker.failureMode }}
{{- end }}
{{- end }}
