{{- if .Values.guids.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "labeler.name" . }}-guids
  labels:
    {{- include "labeler.labels" (list . "guids") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "labeler.labels" (list . "guids") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        {{- include "labeler.labels" (list . "guids") | nindent 8 }}
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: {{ include "labeler.name" . }}-guids
      {{- include "labeler.podSettings" . | nindent 6 }}
      affinity:
        {{- include "labeler.affinity" . | nindent 8 }}
      containers:
        - name: annotate
          {{- include "labeler.container" . | nindent 10 }}
          command: [fabricheck]
          args:
            - label
            - --annotate
            - --node=$(NODE_NAME)
            - --root=/host
            - --watch
            - --interval={{ int .Values.intervalSeconds }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- range .Values.controller.env }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.guids.resources }}
          volumeMounts:
            - {name: sysfs, mountPath: /host/sys, readOnly: true}
      volumes:
        # The pod's own /sys shows no adapter where RDMA devices belong to network namespaces.
        - {name: sysfs, hostPath: {path: {{ quote .Values.guids.sysfs }}, type: Directory}}
{{- end }}
