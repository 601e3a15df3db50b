# Keeps the keys with the smallest norm.
kind: evict
backends: [kvpress]
request:
  press: {class: KnormPress, compression_ratio: "{{ 1 - 1 / rate }}"}
