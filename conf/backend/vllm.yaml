kind: vllm
default_version: ["0.26.0", "0.19.1"]  # for a driver of CUDA 13, and of CUDA 12
python_versions: ["3.12", "3.11"]  # those that all releases take, so that both sides of a comparison get one
packages: ["vllm=={version}"]
repository: https://github.com/vllm-project/vllm
build_env: {VLLM_USE_PRECOMPILED: "1"}  # a commit takes its kernels ready-made, where compiling takes an hour
env: {VLLM_USE_FLASHINFER_SAMPLER: "0"}  # greedy decoding never uses it, and it compiles at every cold start
