apiVersion: v1
kind: ConfigMap
metadata:
  name: nodepulse-pause
  namespace: kube-system
data:
  until: "2099-03-01T04:00:00Z"
  scopes.json: '{"apiVersion":"nodepulse.io/v1","kind":"Pause","scopes":[{"selector":"rack=a","until":"2099-03-01T04:00:00Z","since":"2026-03-01T02:00:00Z","by":"admin","reason":"new switch"},{"selector":"rack=b","until":"2099-03-01T03:00:00Z","since":"2026-03-01T02:10:00Z"}]}'
