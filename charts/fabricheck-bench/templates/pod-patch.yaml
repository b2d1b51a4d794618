{{- if .Values.podPatch }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bench.metadata" . | nindent 2 }}
data:
  pod-patch.json: {{ toJson .Values.podPatch | toJson }}
{{- end }}
