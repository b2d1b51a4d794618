{{/* The pod that labels. In live discovery its sidecar has the devices, and only the controller has the token. */}}
{{- define "labeler.pod" -}}
{{- $values := .Values }}
{{- $discovery := $values.discovery }}
{{- $name := include "labeler.name" . }}
{{- $live := not (or $discovery.file $discovery.configMap) -}}
metadata:
  labels:
    {{- include "labeler.labels" (list . "torsets") | nindent 4 }}
    sidecar.istio.io/inject: "false"
  annotations:
    checksum/topology: {{ sha256sum $discovery.file }}
spec:
  restartPolicy: {{ ternary "Always" "Never" $values.watch }}
  serviceAccountName: {{ $name }}-torsets
  automountServiceAccountToken: false
  {{- include "labeler.podSettings" . | nindent 2 }}
  {{- if $live }}
  affinity:
    {{- include "labeler.affinity" . | nindent 4 }}
  initContainers:
    - name: tools
      restartPolicy: Always
      {{- with $values.image }}
      {{- if .repository }}
      image: {{ list .repository (toString .tag) | compact | join ":" | quote }}
      {{- else }}
      image: {{ include "labeler.image" $ | quote }}
      {{- end }}
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      command: [/bin/sh, /scripts/serve.sh, {{ int $discovery.timeoutSeconds | quote }}]
      securityContext: {{ toJson $discovery.securityContext }}
      resources: {{ toJson $discovery.resources }}
      volumeMounts:
        - {name: scripts, mountPath: /scripts, readOnly: true}
        - {name: exchange, mountPath: /exchange}
  {{- end }}
  containers:
    - name: label
      {{- include "labeler.container" . | nindent 6 }}
      {{- if $live }}
      command: [/bin/sh, -c, 'PATH=/scripts:$PATH TMPDIR=/exchange exec fabricheck "$@"', fabricheck]
      {{- else }}
      command: [fabricheck]
      {{- end }}
      args:
        - label
        - {{ print "--selector=" (include "labeler.selector" .) | quote }}
        {{- if $live }}
        - --tool={{ $discovery.tool }}
        - --timeout={{ int $discovery.timeoutSeconds }}
        {{- with $discovery.device }}
        - --device={{ . }}
        {{- end }}
        {{- else }}
        - /topology/topology
        {{- end }}
        {{- if $values.watch }}
        - --watch
        - --interval={{ int $values.intervalSeconds }}
        {{- else if $values.guids.enabled }}
        - --wait-for-guids={{ int $values.guids.waitSeconds }}
        {{- end }}
        {{- if $values.dryRun }}
        - --dry-run
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ replace "$" "$$" . | toJson }}
        {{- end }}
      env: {{ toJson $values.controller.env }}
      resources: {{ toJson $values.controller.resources }}
      volumeMounts:
        - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- if $live }}
        - {name: scripts, mountPath: /scripts, readOnly: true}
        - {name: exchange, mountPath: /exchange}
        {{- else }}
        - {name: topology, mountPath: /topology, readOnly: true}
        {{- end }}
  volumes:
    - name: token
      projected:
        sources:
          - serviceAccountToken: {path: token}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
    {{- if $live }}
    - {name: scripts, configMap: {name: {{ $name }}-torsets, defaultMode: 0555}}
    - {name: exchange, emptyDir: {}}
    {{- else }}
    - {name: topology, configMap: {name: {{ $discovery.configMap | default (print $name "-torsets") | quote }}}}
    {{- end }}
{{- end }}
