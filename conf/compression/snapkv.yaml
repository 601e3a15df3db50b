# Keeps what the last 64 tokens attend to. The prompt must be longer than those.
kind: evict
backends: [kvpress]
request:
  press: {class: SnapKVPress, compression_ratio: "{{ 1 - 1 / rate }}"}
