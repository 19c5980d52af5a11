{{- if .Values.gate.enabled }}
{{- $gate := dict "root" . "part" "gate" "config" "policy" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "alse.metadata" $gate | nindent 2 }}
spec:
  replicas: {{ .Values.gate.replicas }}
  {{- include "alse.pods" $gate | nindent 2 }}
      containers:
        - name: alse
          args: [gate, --config=/etc/alse/config/alse.toml, "--listen=0.0.0.0:8081", "--admin=0.0.0.0:9901"]
          ports: [{name: gate, containerPort: 8081}, {name: admin, containerPort: 9901}]
          resources: {{ toJson .Values.gate.resources }}
          {{- include "alse.container" $gate | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "alse.metadata" $gate | nindent 2 }}
spec:
  # A request's end must be reported to the gate that admitted it.
  sessionAffinity: ClientIP
  selector:
    {{- include "alse.selector" $gate | nindent 4 }}
  ports: [{name: gate, port: 8081, targetPort: gate}]
---
{{ include "alse.admin" $gate }}
{{- end }}
