{{- if .Values.watcher.enabled }}
{{- $watcher := .Values.watcher }}
{{- $name := include "watch.watcher" . }}
{{- $common := list "--state=/state" (print "--interval=" $watcher.interval) }}
{{- $labels := dict }}
{{- range $key, $value := .Values.nodeLabels }}{{ $_ := set $labels $key (toString $value) }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "watch.metadata" (list . $name "watcher" .Release.Namespace) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ include "watch.labels" (list . "watcher") }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{ include "watch.labels" (list . "watcher") }}
    spec:
      {{- include "watch.pod" (list . $name) | nindent 6 }}
      # Only there does sysfs show the node's interfaces and RoCE addresses.
      hostNetwork: true
      nodeSelector: {{ merge $labels (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson $watcher.tolerations }}
      terminationGracePeriodSeconds: 5
      # The kubelet makes the history's folder for root.
      securityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: watch
          {{- $arguments := concat (list "watch" (print "--listen=" $watcher.listen)) $common $watcher.extraArgs }}
          {{- include "watch.container" (list . $arguments) | nindent 10 }}
          env:
            # NVIDIA's container runtime then lends it nvidia-smi, and it takes no GPU from other pods.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- range .Values.controller.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $watcher.resources }}
          securityContext: {{ $watcher.privileged | ternary "{privileged: true}" (include "watch.confined" .) }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
        - name: publish
          {{- include "watch.container" (list . (prepend $common "publish")) | nindent 10 }}
          env:
            - {name: FABRICHECK_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- range .Values.controller.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $watcher.resources }}
          securityContext: {{ include "watch.confined" . }}
          volumeMounts:
            - {name: state, mountPath: /state, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
{{- end }}
