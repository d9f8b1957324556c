apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tensord.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "tensord.selector" . | nindent 6 }}
