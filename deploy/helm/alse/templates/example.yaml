{{- if .Values.example.enabled }}
{{- $example := dict "root" . "part" "example" "config" "policy" }}
{{- $name := include "alse.name" $example }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "alse.metadata" $example | nindent 2 }}
# It has no `replicas`, so that an upgrade does not undo the scaler's work.
spec:
  {{- include "alse.pods" $example | nindent 2 }}
      containers:
        - name: alse
          args:
            - proxy
            - --config=/etc/alse/config/alse.toml
            - --listen=0.0.0.0:8080
            - --upstream=http://127.0.0.1:3000
            - --wait-for-upstream
            - --admin=0.0.0.0:9901
          ports: [{name: http, containerPort: 8080}, {name: admin, containerPort: 9901}]
          resources: {{ toJson .Values.gate.resources }}
          {{- include "alse.container" $example | nindent 10 }}
        # Yours goes here. It listens on loopback, so that nothing gets round the proxy.
        - name: service
          args: [demo-replica, "3000"]
          # It must outlive the proxy's drain.
          lifecycle: {preStop: {sleep: {seconds: 30}}}
          {{- include "alse.image" $example | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "alse.metadata" $example | nindent 2 }}
spec:
  selector:
    {{- include "alse.selector" $example | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
---
{{ include "alse.admin" $example }}
---
apiVersion: alse.dev/v1
kind: AdaptiveScaler
metadata:
  {{- include "alse.metadata" $example | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  target: {latency: 200ms}
  startup: 30s
  min: 2
  max: 10
  gates:
    urls: ["{{ .Values.security.adminScheme }}://{{ $name }}-admin.{{ .Release.Namespace }}.svc:9901"]
{{- end }}
