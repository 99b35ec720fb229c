{{- $metrics := .Values.metrics }}
{{- $selector := set (include "allotment.selector" . | fromYaml) "allotment/metrics" "true" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "metrics" "labels" $selector) | nindent 2 }}
spec:
  # Each pod is scraped by itself, also while it drains or cannot reach Redis.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ toJson $selector }}
  ports:
    - {name: metrics, port: {{ int $metrics.port }}, targetPort: metrics}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "metrics" "labels" $metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  endpoints:
    - port: metrics
      interval: {{ quote $metrics.serviceMonitor.interval }}
      # Where Prometheus gives targets a label `node`, Allotment's own must win.
      honorLabels: true
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "alerts" "labels" $metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $metrics.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
{{- $name := base $path | trimSuffix ".json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "allotment.metadata" (dict "root" $ "suffix" (printf "dashboard-%s" $name) "labels" $metrics.dashboards.labels) | nindent 2 }}
  {{- with $metrics.dashboards.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  {{- /* Grafana's sidecar puts every chart's files in one folder. */}}
  {{- dict (printf "allotment-%s.json" $name) ($.Files.Get $path) | toYaml | nindent 2 }}
{{- end }}
{{- end }}
