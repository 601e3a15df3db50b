# Keeps the keys that are least like the others.
kind: evict
backends: [kvpress]
request:
  press: {class: KeyDiffPress, compression_ratio: "{{ 1 - 1 / rate }}"}
