# Keeps the first four tokens and the latest.
kind: evict
backends: [kvpress]
request:
  press: {class: StreamingLLMPress, compression_ratio: "{{ 1 - 1 / rate }}"}
