apiVersion: 1
providers:
  - name: kerf
    options:
      path: /etc/dashboards
