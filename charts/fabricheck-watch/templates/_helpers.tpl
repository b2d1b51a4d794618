{{/* The round's test id. With it, a CronJob's name stays within its 52 characters. */}}
{{- define "watch.id" -}}
{{ .Release.Name | replace "." "-" | trunc 32 | trimAll "-" }}-patrol
{{- end }}

{{- define "watch.patrol" -}}
fabricheck-{{ include "watch.id" . }}
{{- end }}

{{- define "watch.watcher" -}}
{{ include "watch.patrol" . | trimSuffix "-patrol" }}-watcher
{{- end }}

{{/* Takes the context and a component. */}}
{{- define "watch.labels" -}}
{{ dict "app.kubernetes.io/name" "fabricheck" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{/* Takes the context, a name, a component, and a namespace or "". Outside the release's, the name says whose it is. */}}
{{- define "watch.metadata" -}}
{{- $root := first . }}
{{- $namespace := last . -}}
name: {{ index . 1 }}{{ if ne $namespace $root.Release.Namespace }}.{{ $root.Release.Namespace }}{{ end }}
{{- with $namespace }}
namespace: {{ quote . }}
{{- end }}
labels: {{ include "watch.labels" (list $root (index . 2)) }}
{{- end }}

{{/* Takes the context, an account's name, a component, a namespace or "", and rules. */}}
{{- define "watch.grant" -}}
{{- $root := first . }}
{{- $kind := index . 3 | empty | ternary "ClusterRole" "Role" }}
{{- $metadata := include "watch.metadata" (initial .) | fromYaml }}
{{- /* In the namespace `default`, an account's two roles must not share a name. */}}
{{- if eq (index . 2) "events" }}{{ $_ := set $metadata "name" (print $metadata.name ".events") }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ last . | fromYamlArray | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{/* Kubernetes keeps the Events of nodes in the namespace `default`. */}}
{{- define "watch.eventRules" -}}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "watch.pullSecrets" -}}
{{- $names := list }}
{{- range .Values.imagePullSecrets }}
{{- if kindIs "string" . }}{{ $names = append $names . }}{{ else }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* Takes the context and an account. */}}
{{- define "watch.pod" -}}
serviceAccountName: {{ last . }}
{{- /* A Service called fabricheck would become FABRICHECK_PORT, which is an option. */}}
enableServiceLinks: false
imagePullSecrets:
  {{- range include "watch.pullSecrets" (first .) | fromJsonArray }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}

{{/* Takes the context and the arguments. The kubelet would expand $(NAME) in them. */}}
{{- define "watch.container" -}}
{{- $values := (first .).Values -}}
image: {{ required "set `controller.image` to an image built from the Containerfile" $values.controller.image | quote }}
imagePullPolicy: {{ $values.controller.imagePullPolicy }}
command: [fabricheck]
args:
  {{- range last . }}
  - {{ replace "$" "$$" . | toJson }}
  {{- end }}
  {{- range $values.ignore }}
  - {{ print "--ignore=" . | toJson }}
  {{- end }}
workingDir: /tmp
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "watch.confined" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
