kind: evict
backends: [kvpress]
packages: [../..]  # from this file's folder
engine_args: {press_modules: [ends_press]}
request:
  press: {class: EndsPress, compression_ratio: "{{ 1 - 1 / rate }}"}
