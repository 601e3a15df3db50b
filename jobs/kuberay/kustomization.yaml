apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [schedule.yaml, volumes.yaml]
configMapGenerator:
  - name: kv-nightly-rayjob
    files: [rayjob.yaml]
