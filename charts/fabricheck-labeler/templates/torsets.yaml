{{- $discovery := .Values.discovery }}
{{- if not $discovery.configMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "labeler.name" . }}-torsets
  labels:
    {{- include "labeler.labels" (list . "torsets") | nindent 4 }}
{{- if $discovery.file }}
binaryData:
  topology: {{ b64enc $discovery.file }}
{{- else }}
data:
  serve.sh: {{ .Files.Get "files/serve.sh" | replace "\r" "" | toJson }}
  {{- range list "sharp_cmd" "ibnetdiscover" }}
  {{ . }}: {{ $.Files.Get "files/forward.sh" | replace "\r" "" | toJson }}
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: {{ ternary "apps/v1" "batch/v1" .Values.watch }}
kind: {{ ternary "Deployment" "Job" .Values.watch }}
metadata:
  name: {{ include "labeler.workload" . }}
  labels:
    {{- include "labeler.labels" (list . "torsets") | nindent 4 }}
spec:
  {{- if .Values.watch }}
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "labeler.labels" (list . "torsets") | nindent 6 }}
  {{- else }}
  {{- /* Another try may land on a node whose link is up. The hour is for pulling a large image. */}}
  backoffLimit: 2
  activeDeadlineSeconds: {{ add $discovery.timeoutSeconds .Values.guids.waitSeconds | mul 3 | add 3600 }}
  {{- end }}
  template:
    {{- include "labeler.pod" . | nindent 4 }}
