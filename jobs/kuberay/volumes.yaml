apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kv-nightly-output
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kv-nightly-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 300Gi}
