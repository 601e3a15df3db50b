# From the clone's root: docker build -f jobs/kuberay/Dockerfile -t IMAGE .
# Engines install themselves and compile kernels at run time, so the image keeps nvcc and a compiler.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# KubeRay's health probes may call wget.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential ca-certificates git libnuma1 python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml requirements.lock README.md /src/
COPY conf /src/conf
COPY orchestrator /src/orchestrator
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /src/requirements.lock '/src[cluster]'

# Without this file in its HOME, a Ray head queries cloud metadata addresses, even with usage stats off.
RUN useradd --create-home --uid 10001 --user-group bench \
    && echo '{}' >/home/bench/ray_bootstrap_config.yaml

ENV HOME=/home/bench \
    PATH=/opt/venv/bin:$PATH \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_worker_niceness=0 \
    DO_NOT_TRACK=1
USER 10001
WORKDIR /home/bench
