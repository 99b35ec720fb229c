{{- $keda := .Values.keda }}
{{- $series := dict "namespace" .Release.Namespace }}
{{- if .Values.metrics.serviceMonitor.enabled }}
{{- $_ := set $series "service" (printf "%s-metrics" (include "allotment.name" .)) }}
{{- end }}
{{- range $name, $pool := include "allotment.pools" . | fromJson }}
{{- $scaling := $pool.autoscaling }}
{{- if $scaling.enabled }}
{{- if not $keda.prometheusAddress }}
{{- fail (printf "keda.prometheusAddress: the pool %s has autoscaling, so say where Prometheus is" $name) }}
{{- end }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail (printf "pools.%s.autoscaling: minReplicas is over maxReplicas" $name) }}
{{- end }}
{{- $matchers := list }}
{{- range $label, $value := merge (dict "group" $name) ($keda.matchLabels | default $series) }}
{{- $matchers = append $matchers (printf "%s=%q" $label $value) }}
{{- end }}
{{- /* With no leader there is no series. That must be an error, which leaves the pool alone, and never a 0. */}}
{{- $metadata := dict
  "serverAddress" $keda.prometheusAddress
  "query" (printf "max(allotment_group_nodes_needed{%s})" (join ", " $matchers))
  "threshold" "1"
  "ignoreNullValues" "false"
}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "allotment.metadata" (dict "root" $ "suffix" (printf "node-%s" $name)) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "allotment.name" $ }}-node-{{ $name }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  pollingInterval: {{ int $keda.pollingSeconds }}
  # KEDA makes the last step to zero, and its autoscaler the others.
  cooldownPeriod: {{ int $scaling.scaleDownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownSeconds }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        {{- merge $metadata ($keda.metadata | default dict) | toYaml | nindent 8 }}
      {{- with $keda.authenticationRef }}
      authenticationRef: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
