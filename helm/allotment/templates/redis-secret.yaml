{{- if and .Values.redis.enabled (not .Values.redis.existingSecret) }}
{{- $redis := .Values.redis }}
{{- $name := include "allotment.secretName" . }}
{{- /* An upgrade keeps the password that the cluster has. */}}
{{- $password := lookup "v1" "Secret" .Release.Namespace $name | dig "data" $redis.passwordKey "" | b64dec | default (randAlphaNum 32) }}
{{- $url := printf "redis://:%s@%s.%s.svc:%d/0" (urlquery $password | replace "+" "%20") $name .Release.Namespace (int $redis.port) }}
{{- $namespaces := list .Release.Namespace }}
{{- if .Values.containerGroups }}
{{- $namespaces = append $namespaces (include "allotment.podNamespace" .) | uniq }}
{{- end }}
{{- range $namespace := $namespaces }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "allotment.metadata" (dict "root" $ "suffix" "redis" "namespace" $namespace) | nindent 2 }}
data:
  {{ quote $redis.passwordKey }}: {{ b64enc $password | quote }}
  {{ quote $redis.urlKey }}: {{ b64enc $url | quote }}
{{- end }}
{{- end }}
