apiVersion: 1

providers:
  - {name: taskcost, type: file, options: {path: /var/lib/taskcost}}
