kind: sglang
default_version: ["0.5.16", "0.5.10.post1"]  # for a driver of CUDA 13, and of CUDA 12
python_versions: ["3.12", "3.11"]  # for 3.13, outlines-core has no wheel
packages: ["sglang=={version}"]
repository: "https://github.com/sgl-project/sglang#subdirectory=python"
