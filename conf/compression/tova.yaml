# Keeps what the last token attends to.
kind: evict
backends: [kvpress]
request:
  press: {class: TOVAPress, compression_ratio: "{{ 1 - 1 / rate }}"}
