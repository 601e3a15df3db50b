# SnapKV with a larger share for the lower layers.
kind: evict
backends: [kvpress]
request:
  press: {class: PyramidKVPress, compression_ratio: "{{ 1 - 1 / rate }}"}
