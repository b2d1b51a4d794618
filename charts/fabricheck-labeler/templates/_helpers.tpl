{{- define "labeler.name" -}}
{{ .Release.Name | replace "." "-" | trunc 45 | trimAll "-" }}
{{- end }}

{{/* A Job cannot be changed, so `helm upgrade` replaces it and labels again. */}}
{{- define "labeler.workload" -}}
{{ include "labeler.name" . }}-torsets{{ if not .Values.watch }}-{{ .Release.Revision }}{{ end }}
{{- end }}

{{/* Takes a list of the context and the component. */}}
{{- define "labeler.labels" -}}
app.kubernetes.io/name: fabricheck-labeler
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "labeler.image" -}}
{{ required "set `controller.image` to an image built from the Containerfile" .Values.controller.image }}
{{- end }}

{{- define "labeler.selector" -}}
{{- $given := .Values.nodepool.selectorLabel | default .Values.nodepool.selector | default "" }}
{{- if kindIs "map" $given }}
{{- $pairs := list }}
{{- range $key, $value := $given }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
{{- join "," $pairs }}
{{- else }}
{{- trim $given }}
{{- end }}
{{- end }}

{{/* The selector as an affinity, which keeps pods on the pool's nodes. */}}
{{- define "labeler.affinity" -}}
{{- $rules := list }}
{{- range regexFindAll `[^,(]+(\([^)]*\))?` (include "labeler.selector" .) -1 }}
{{- $term := trim . }}
{{- $key := regexFind `[\w./-]+` $term }}
{{- $rest := trimPrefix $key $term | trim }}
{{- $rule := dict "key" $key "operator" (hasPrefix "!" $term | ternary "DoesNotExist" "Exists") }}
{{- if and $rest (not (hasPrefix "!" $term)) }}
{{- $sign := regexFind `^(==?|!=|in\b|notin\b|[<>])` $rest }}
{{- $operators := dict "=" "In" "==" "In" "in" "In" "!=" "NotIn" "notin" "NotIn" ">" "Gt" "<" "Lt" }}
{{- $_ := set $rule "operator" (get $operators $sign | required (printf "nodepool: %q is not a label selector" $term)) }}
{{- $_ = set $rule "values" (trimPrefix $sign $rest | nospace | trimAll "()" | splitList ",") }}
{{- end }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- if $rules -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions: {{ toJson $rules }}
{{- else -}}
{}
{{- end }}
{{- end }}

{{- define "labeler.podSettings" -}}
enableServiceLinks: false
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ if kindIs "string" . }}{{ quote . }}{{ else }}{{ quote .name }}{{ end }}
  {{- end }}
{{- end }}
securityContext:
  {{- if .Values.controller.podSecurityContext }}
  {{- toYaml .Values.controller.podSecurityContext | nindent 2 }}
  {{- else }}
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- /* OpenShift chooses the user itself. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  runAsUser: 65532
  {{- end }}
  {{- end }}
{{- end }}

{{- define "labeler.container" -}}
image: {{ include "labeler.image" . | quote }}
imagePullPolicy: {{ .Values.controller.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
