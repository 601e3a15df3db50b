defaults:
  - workload: default
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: adhoc
grid:
  model: []
  backend: []
  compression: [1]
rounds: auto
launches: auto
start: auto
alternate_rounds: true
serving_bound: true
seed: 0
dummy_weights: false
kv_budget: null
assume_gpu: null
assume_cuda: null
skip_checks: []
stand_ins: {}
gpu_hour_price: null
quality:
  probe: auto
  items: 36
  budget_s: 1800
  tasks: []
  limit: 100
  shots: null
  include_path: null
  context_tokens: 4096
compare:
  base: auto
  question: changes
  compression: true
  models: false
  max_launches: 30
  budget_s: 3600
  metrics: null
  startup: false
  thresholds_pct: {}
  noise_pct: {}
  profile: false
search:
  budget_s: null
models: {}
backends: {}
timeouts:
  prepare_s: 14400
  start_s: 1800
  connect_s: 10
  stall_s: 600
  cell_s: 14400
  sweep_s: null
  wait_s: 3600
  mlflow_s: 60
ray:
  address: ${oc.env:RAY_ADDRESS,null}
  gpus: null
  cores_per_gpu: 4
  autoscaling: auto
  allow_busy_gpus: false
prune:
  after_days: null
  keep: []
output_dir: runs
cache_dir: ${oc.env:ORCHESTRATOR_CACHE_DIR,'~/.cache/orchestrator'}
