apiVersion: 1
providers:
  - name: kpipe
    type: file
    options:
      path: $KPIPE_DASHBOARDS
