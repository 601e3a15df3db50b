# Keeps what later queries are expected to attend to.
kind: evict
backends: [kvpress]
is_default: true
request:
  press: {class: ExpectedAttentionPress, compression_ratio: "{{ 1 - 1 / rate }}"}
