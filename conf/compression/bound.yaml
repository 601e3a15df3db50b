# bound:RATE measures the most that evicting all but one prompt token in RATE could buy.
kind: bound
backends: [vllm, sglang]
