{{- $verbs := dict "torsets" (ternary (list "get" "list" "patch" "watch") (list "get" "list" "patch") .Values.watch) }}
{{- if .Values.dryRun }}{{ $_ := set $verbs "torsets" (without $verbs.torsets "get" "patch") }}{{ end }}
{{- if .Values.guids.enabled }}{{ $_ := set $verbs "guids" (list "get" "patch") }}{{ end }}
{{- range $component, $allowed := $verbs }}
{{- $account := printf "%s-%s" (include "labeler.name" $) $component }}
{{- $role := printf "fabricheck-labeler:%s:%s" $.Release.Namespace $account }}
{{- $labels := include "labeler.labels" (list $ $component) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  labels:
    {{- $labels | nindent 4 }}
{{- if $.Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: {{ toJson $allowed }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
