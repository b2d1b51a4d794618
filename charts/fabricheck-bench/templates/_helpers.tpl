{{/* A value as it was written. Helm reads numbers as floats, and would print 4194304 as 4.194304e+06. */}}
{{- define "bench.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end }}

{{- define "bench.testId" -}}
{{ include "bench.text" .Values.testId | default (.Release.Name | replace "." "-" | trunc 39 | trimAll "-") }}
{{- end }}

{{- define "bench.namespace" -}}
{{ .Values.namespace | default .Release.Namespace }}
{{- end }}

{{- define "bench.name" -}}
fabricheck-{{ include "bench.testId" . }}
{{- end }}

{{/* A Job cannot be changed, so `helm upgrade` replaces it and runs the check again. */}}
{{- define "bench.job" -}}
{{ include "bench.name" . }}-{{ .Release.Revision }}
{{- end }}

{{- define "bench.account" -}}
{{ .Values.serviceAccount.name | default (include "bench.name" .) }}
{{- end }}

{{- define "bench.labels" -}}
app.kubernetes.io/name: fabricheck
app.kubernetes.io/component: controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
test-id: {{ include "bench.testId" . | quote }}
{{- end }}

{{- define "bench.metadata" -}}
name: {{ include "bench.name" . }}
namespace: {{ include "bench.namespace" . | quote }}
labels:
  {{- include "bench.labels" . | nindent 2 }}
{{- end }}

{{- define "bench.pullSecrets" -}}
{{- $names := list }}
{{- range .Values.imagePullSecrets }}
{{- if kindIs "string" . }}{{ $names = append $names . }}{{ else }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The names of topology.nodes by rank, or else `nodes`. */}}
{{- define "bench.nodes" -}}
{{- $ranked := list }}
{{- range $index, $node := .Values.topology.nodes }}
{{- $rank := hasKey $node "rank" | ternary $node.rank $index | int }}
{{- $ranked = append $ranked (printf "%09d%s" $rank $node.name) }}
{{- end }}
{{- $names := list }}
{{- range sortAlpha $ranked }}{{ $names = append $names (substr 9 -1 .) }}{{ end }}
{{- join "," $names | default (include "bench.text" .Values.nodes) }}
{{- end }}
