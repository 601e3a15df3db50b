# SnapKV on whole chunks of 20 tokens.
kind: evict
backends: [kvpress]
request:
  press: {class: ChunkKVPress, press: {class: SnapKVPress, compression_ratio: "{{ 1 - 1 / rate }}"}}
