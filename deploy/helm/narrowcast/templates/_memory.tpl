{{/* Bytes in a size as the server reads it, where m and M both mean a million. */}}
{{- define "narrowcast.sizeBytes" -}}
{{- $size := include "narrowcast.text" . | nospace | upper | trimSuffix "B" -}}
{{- include "narrowcast.quantityBytes" ($size | replace "I" "i" | replace "K" "k" | replace "ki" "Ki") -}}
{{- end -}}

{{/* Bytes in a quantity as Kubernetes reads it, such as 1.5Gi, 500M or 2e9. */}}
{{- define "narrowcast.quantityBytes" -}}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 -}}
{{- $power := 1 -}}
{{- range list "Ki" "Mi" "Gi" "Ti" "Pi" "Ei" }}{{ $power = mul $power 1024 }}{{ $_ := set $units . $power }}{{ end -}}
{{- $text := include "narrowcast.text" . | trim -}}
{{- $unit := regexFind "[A-Za-z]*$" $text -}}
{{- mulf (trimSuffix $unit $text) (get $units $unit | default 1) | ceil | int64 -}}
{{- end -}}

{{/*
Takes the chart's context and the server's limits. This is MemoryBound in server/options.cc, without
the terms that only extraArgs can raise. The server checks those when it starts.
*/}}
{{- define "narrowcast.checkMemory" -}}
{{- $values := (first .).Values -}}
{{- $limits := last . -}}
{{- $budget := $values.server.maxInflightBytes -}}
{{- range $values.server.extraArgs }}{{ if hasPrefix "--max_inflight_bytes=" . -}}
{{- $budget = trimPrefix "--max_inflight_bytes=" . -}}
{{- end }}{{ end -}}
{{- $gpus := $values.gpu.enabled | ternary (get $limits "nvidia.com/gpu") 0 | int -}}
{{- $restMiB := mul 256 (add1 $gpus) -}}
{{- $needed := add (mul 2 (include "narrowcast.sizeBytes" $budget)) (mul $restMiB 1048576) -}}
{{- $limit := include "narrowcast.quantityBytes" ($limits.memory | default 0) | int64 -}}
{{- if and $limit (lt $limit $needed) -}}
{{- fail (printf "resources.limits.memory is %s, but under load the server can take %dMi, which is twice server.maxInflightBytes (%s) and %dMi more; raise the limit, or lower server.maxInflightBytes" (include "narrowcast.text" $limits.memory) (div (add $needed 1048575) 1048576) (include "narrowcast.text" $budget) $restMiB) -}}
{{- end -}}
{{- end -}}
