{{- if or .Values.gate.enabled .Values.example.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "alse.metadata" (dict "root" . "part" "policy") | nindent 2 }}
    alse.dev/policy-version: {{ quote .Values.policy.version }}
data:
  alse.toml: |
    # Policy version {{ .Values.policy.version }}
    {{- .Values.policy.toml | nindent 4 }}
    {{- .Values.security.toml | nindent 4 }}
{{- end }}
