{{/* A value as text. Printing would turn 1000000 into 1e+06. A map becomes a=1,b=2. */}}
{{- define "allotment.text" -}}
{{- if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $name, $value := . -}}
    {{- $pairs = append $pairs (printf "%s=%s" $name (include "allotment.text" $value)) -}}
  {{- end -}}
  {{- join "," $pairs -}}
{{- else -}}
  {{- ternary . (toJson .) (kindIs "string" .) -}}
{{- end -}}
{{- end }}

{{/* A Kubernetes quantity in thousandths. The schema has checked its form. */}}
{{- define "allotment.thousandths" -}}
{{- $text := include "allotment.text" . -}}
{{- $unit := regexFind "[A-Za-z]+$" $text -}}
{{- $units := dict "m" 0.001 "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (trimSuffix $unit $text) (get $units $unit) 1000 | ceil | int64 -}}
{{- end }}

{{/* Takes resources and name. What a container can count on is its request, which defaults to its limit. */}}
{{- define "allotment.granted" -}}
{{- with get (.resources.requests | default dict) .name | default (get (.resources.limits | default dict) .name) -}}
{{- include "allotment.thousandths" . -}}
{{- end -}}
{{- end }}

{{/* A pool's capacity, as JSON. Memory and disk keep the same reserve as when a node detects them. */}}
{{- define "allotment.capacity" -}}
{{- $capacity := dict -}}
{{- with include "allotment.granted" (dict "resources" .resources "name" "cpu") -}}
  {{- $_ := set $capacity "cpu" (printf "%sm" .) -}}
{{- end -}}
{{- range $kind := list (list "memory" "memory" 2048) (list "disk" "ephemeral-storage" 5120) -}}
  {{- with include "allotment.granted" (dict "resources" $.resources "name" (index $kind 1)) -}}
    {{- $mebibytes := div . 1048576000 -}}
    {{- if not $mebibytes -}}
      {{- fail (printf "pools.%s.resources: %s is under 1Mi; write it like 512Mi" $.name (index $kind 1)) -}}
    {{- end -}}
    {{- $_ := set $capacity (first $kind) (printf "%dMiB" (sub $mebibytes (min (div $mebibytes 10) (last $kind)))) -}}
  {{- end -}}
{{- end -}}
{{- /* Stated even when it is 0, because some runtimes show a pod every device of its machine. */ -}}
{{- $_ := set $capacity "gpu" (div (include "allotment.granted" (dict "resources" .resources "name" "nvidia.com/gpu")) 1000) -}}
{{- range $resource, $amount := .capacity -}}
  {{- $_ := set $capacity $resource $amount -}}
{{- end -}}
{{- range $resource := list "cpu" "memory" -}}
  {{- if not (hasKey $capacity $resource) -}}
    {{- fail (printf "pools.%s.resources: request %s, or each node would offer all that its machine has" $.name $resource) -}}
  {{- end -}}
{{- end -}}
{{- toJson $capacity -}}
{{- end }}
