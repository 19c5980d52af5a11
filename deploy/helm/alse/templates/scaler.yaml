{{- if .Values.scaler.enabled }}
{{- $scaler := dict "root" . "part" "scaler" "config" "scaler" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "alse.metadata" $scaler | nindent 2 }}
data:
  alse.toml: |
    [scale]
    kubernetes = true
    {{- .Values.security.toml | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "alse.metadata" $scaler | nindent 2 }}
spec:
  replicas: {{ .Values.scaler.replicas }}
  {{- include "alse.pods" $scaler | nindent 2 }}
      containers:
        - name: alse
          args:
            - scale
            - --config=/etc/alse/config/alse.toml
            - --admin=0.0.0.0:9901
            {{- if .Values.scaler.observe }}
            - --observe
            {{- end }}
          ports: [{name: admin, containerPort: 9901}]
          resources: {{ toJson .Values.scaler.resources }}
          {{- include "alse.container" $scaler | nindent 10 }}
---
{{ include "alse.admin" $scaler }}
{{- end }}
