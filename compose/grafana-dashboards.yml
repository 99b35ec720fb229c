apiVersion: 1
providers:
  - {name: allotment, folder: Allotment, type: file, options: {path: /etc/grafana/dashboards}}
