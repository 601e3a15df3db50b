# SnapKV with a share for each head. It masks keys, and so frees no memory.
kind: evict
backends: [kvpress]
request:
  press: {class: AdaKVPress, press: {class: SnapKVPress, compression_ratio: "{{ 1 - 1 / rate }}"}}
