# helm install media helm/allotment -n media -f examples/values.yaml
# It needs KEDA, the Prometheus operator in the namespace monitoring, and the namespace media-jobs.
image: {repository: registry.example.com/media, tag: "1.4"}
app: media
settings: {log_format: json}

pools:
  default:
    resources:
      requests: {cpu: 4, memory: 8Gi}
      limits: {memory: 8Gi}
    autoscaling: {enabled: true, minReplicas: 1, maxReplicas: 20}
  gpu:
    resources:
      limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 2}
    labels: {model: T4}
    settings: {dedicated: true}
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
    autoscaling: {enabled: true, maxReplicas: 4}

containerGroups:
  burst:
    group: {max_jobs: 20}
podNamespace: media-jobs

cluster:
  tenants:
    news: {weight: 2}

keda:
  prometheusAddress: http://prometheus-operated.monitoring:9090
metrics:
  serviceMonitor: {enabled: true}
  prometheusRule: {enabled: true}
  dashboards: {enabled: true}
networkPolicy:
  enabled: true
  redisFrom: [{podSelector: {matchLabels: {app: web}}}]
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
