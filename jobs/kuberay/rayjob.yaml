# One night. Its fixed name is the lock: Kubernetes refuses a second RayJob of that name.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kv-nightly
spec:
  entrypoint: python -m orchestrator nightly +sweep=long_context timeouts.sweep_s=21600 output_dir=/output ray.autoscaling=false
  backoffLimit: 0  # a retry would measure a confirmed regression all over again
  activeDeadlineSeconds: 25200
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0"}  # the head only drives
      template:
        spec:
          securityContext: &volume-owner {fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: head
              image: &image registry.example.com/kv-orchestrator:0.1.0  # edit
              envFrom: &secrets
                - secretRef: {name: kv-nightly, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: output, mountPath: /output}
          volumes:
            - name: output
              persistentVolumeClaim: {claimName: kv-nightly-output}
    workerGroupSpecs:
      # For more GPUs, widen this one worker. Several replicas need a ReadWriteMany cache.
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            securityContext: *volume-owner
            # Edit: add a nodeSelector for one GPU model, so that nights are comparable.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
                volumeMounts:
                  # The default cache_dir, the weights and uv's downloads are all under here.
                  - {name: cache, mountPath: /home/bench/.cache}
            volumes:
              - name: cache
                persistentVolumeClaim: {claimName: kv-nightly-cache}
