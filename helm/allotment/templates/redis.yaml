{{- if .Values.redis.enabled }}
{{- $redis := .Values.redis }}
{{- $name := printf "%s-redis" (include "allotment.name" .) }}
{{- $options := merge (deepCopy $redis) (dict "securityContext" .Values.securityContext) }}
{{- $selector := set (include "allotment.selector" . | fromYaml) "app.kubernetes.io/component" "redis" }}
{{- $config := printf "%sport %d\n" (.Files.Get "files/redis.conf") (int $redis.port) }}
{{- /* The other half is for rewriting the append-only file, and for clients' buffers. */}}
{{- with include "allotment.granted" (dict "resources" ($redis.resources | default dict) "name" "memory") }}
{{- $config = printf "%smaxmemory %d\n" $config (div . 2000) }}
{{- end }}
{{- $files := dict "redis.conf" (printf "%s%s\n" $config $redis.config) "start-redis.sh" (.Files.Get "files/start-redis.sh") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "redis") | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "redis") | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: redis, port: {{ int $redis.port }}, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "allotment.metadata" (dict "root" . "suffix" "redis" "labels" $selector) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  # Otherwise a pod that a bad configuration keeps from starting is not replaced by the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- include "allotment.podMetadata" (dict "root" . "options" $options "labels" $selector "annotations" (dict "checksum/config" (toJson $files | sha256sum))) | nindent 6 }}
    spec:
      {{- include "allotment.podSpec" (dict "root" . "options" $options "volumes" (list (dict "name" "config" "configMap" (dict "name" $name)))) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: redis
          image: {{ printf "%s:%s" $redis.image.repository $redis.image.tag | toJson }}
          imagePullPolicy: {{ $redis.image.pullPolicy | toJson }}
          command: [sh, /etc/redis/start-redis.sh, /etc/redis/redis.conf]
          workingDir: /data
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{ toJson $options.securityContext }}
          resources: {{ $redis.resources | default dict | toJson }}
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ include "allotment.secretName" . | quote }}, key: {{ quote $redis.passwordKey }}}
          ports:
            - {name: redis, containerPort: {{ int $redis.port }}}
          # While it loads its data it takes connections, and answers with an error.
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli -p {{ int $redis.port }} ping | grep -qx PONG"]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redis, readOnly: true}
            - {name: allotment-tmp, mountPath: /tmp}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $redis.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ toJson $redis.storage.size }}
{{- end }}
