# Creates rayjob.yaml each night. KubeRay's own RayCronJob cannot forbid overlap.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: kv-nightly-start
spec:
  schedule: "17 1 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 900
      template:
        spec:
          serviceAccountName: kv-nightly-start
          restartPolicy: Never
          containers:
            - name: start
              image: alpine/kubectl:1.34.1  # edit: any image with sh and a kubectl that suits your cluster
              command: [sh, -ec]
              args:
                - |
                  state=$(kubectl get rayjob kv-nightly --ignore-not-found -o 'jsonpath={.status.jobDeploymentStatus}')
                  case $state in
                    Complete | Failed | ValidationFailed) kubectl delete rayjob kv-nightly --cascade=foreground ;;
                  esac
                  kubectl create -f /night/rayjob.yaml  # fails while the last night runs
              volumeMounts:
                - {name: night, mountPath: /night}
          volumes:
            - name: night
              configMap: {name: kv-nightly-rayjob}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kv-nightly-start
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kv-nightly-start
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kv-nightly-start
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kv-nightly-start}
subjects:
  - {kind: ServiceAccount, name: kv-nightly-start}
