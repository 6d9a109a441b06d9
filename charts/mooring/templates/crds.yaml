{{- /*
Templates rather than crds/, so that only this provider gets them and upgrades
reach them. They record who has which address, so an uninstall keeps them.
*/}}
{{- if eq .Values.provider "haproxy" }}
{{- range .Files.Get "files/haproxy-crds.yaml" | splitList "\n---\n" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
