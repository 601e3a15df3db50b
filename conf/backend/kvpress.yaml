# NVIDIA's library of eviction methods. It shows their quality, and is no serving engine.
kind: kvpress
default_version: "0.5.5"
python_versions: ["3.12", "3.11"]
packages: ["kvpress=={version}", aiohttp, torch==2.11.0]  # the engines' PyTorch, so it is downloaded once
repository: https://github.com/NVIDIA/kvpress
