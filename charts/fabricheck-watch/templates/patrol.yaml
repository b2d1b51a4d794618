{{- if .Values.patrol.enabled }}
{{- $patrol := .Values.patrol }}
{{- $name := include "watch.patrol" . }}
{{- $selector := list }}
{{- range $key, $value := .Values.nodeLabels }}{{ $selector = append $selector (print $key "=" $value) }}{{ end }}
{{- $options := dict
  "namespace" .Release.Namespace
  "test-id" (include "watch.id" .)
  "memory" $name
  "image" (required "set `image` to an image with Python and NCCL, or `patrol.enabled` to false" .Values.image)
  "selector" (join "," $selector)
  "nodes" $patrol.nodes
  "passes" $patrol.passes
  "max-drain" $patrol.maxDrain
  "keep-runs" $patrol.keepRuns
}}
{{- $words := list "patrol" "--on=kubernetes" "--out=/tmp/runs" "--ttl=60" "--pod-patch=/etc/fabricheck/pod-patch.json" }}
{{- range $flag, $value := $options }}
{{- with toString $value }}{{ $words = append $words (printf "--%s=%s" $flag .) }}{{ end }}
{{- end }}
{{- with get (dict "cordon" "--drain" "taint" "--taint") $patrol.action }}{{ $words = append $words . }}{{ end }}
{{- range include "watch.pullSecrets" . | fromJsonArray }}{{ $words = append $words (print "--pull-secret=" .) }}{{ end }}

{{- /* The user's patch, with the tests' priority and the watcher's history. */}}
{{- $patch := deepCopy $patrol.podPatch }}
{{- if not (hasKey $patch "spec") }}{{ $patch = merge (pick $patch "metadata") (dict "spec" (omit $patch "metadata")) }}{{ end }}
{{- $spec := $patch.spec }}
{{- $_ := set $spec "priorityClassName" ($patrol.priorityClassName | default (print $name "." .Release.Namespace)) }}
{{- if .Values.watcher.enabled }}
{{- $volume := dict "name" "watch-state" "hostPath" (dict "path" .Values.stateDir "type" "DirectoryOrCreate") }}
{{- $mount := dict "name" "watch-state" "mountPath" "/var/lib/fabricheck" "readOnly" true }}
{{- $agent := dict "name" "agent" }}
{{- $others := list }}
{{- range $spec.containers }}
{{- if eq .name "agent" }}{{ $agent = . }}{{ else }}{{ $others = append $others . }}{{ end }}
{{- end }}
{{- $_ := set $agent "volumeMounts" (append ($agent.volumeMounts | default list) $mount) }}
{{- $_ := set $spec "containers" (prepend $others $agent) }}
{{- $_ := set $spec "volumes" (append ($spec.volumes | default list) $volume) }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "watch.metadata" (list . $name "patrol" .Release.Namespace) | nindent 2 }}
spec:
  schedule: {{ quote $patrol.schedule }}
  suspend: {{ $patrol.suspend }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 600
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      # Each test keeps its own deadline. This one ends a round that never starts, which would block all others.
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels: {{ include "watch.labels" (list . "patrol") | fromJson | merge (dict "sidecar.istio.io/inject" "false") | toJson }}
        spec:
          {{- include "watch.pod" (list . $name) | nindent 10 }}
          restartPolicy: Never
          nodeSelector: {{ toJson $patrol.nodeSelector }}
          tolerations: {{ toJson $patrol.tolerations }}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            {{- /* OpenShift chooses the user itself. */}}
            {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            runAsUser: 65532
            {{- end }}
          containers:
            - name: patrol
              {{- include "watch.container" (list . (concat $words $patrol.extraArgs)) | nindent 14 }}
              env: {{ toJson .Values.controller.env }}
              resources: {{ toJson $patrol.resources }}
              securityContext: {{ include "watch.confined" . }}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: pod-patch, mountPath: /etc/fabricheck, readOnly: true}
          volumes:
            - {name: tmp, emptyDir: {}}
            - {name: pod-patch, configMap: {name: {{ $name }}-pods}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "watch.metadata" (list . (print $name "-pods") "patrol" .Release.Namespace) | nindent 2 }}
data:
  pod-patch.json: {{ toJson $patch | toJson }}
---
# The rounds' memory and lock, and the owner of their stored runs. It has no data here, so an upgrade keeps theirs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "watch.labels" (list . "history") | fromJson | merge (dict "test-id" (include "watch.id" .)) | toJson }}
{{- if not $patrol.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "watch.metadata" (list . $name "patrol" "") | nindent 2 }}
value: -1000
preemptionPolicy: Never
description: The tests of fabricheck's rounds, which give way to all other work.
{{- end }}
{{- end }}
