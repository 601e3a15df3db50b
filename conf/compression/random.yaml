# Keeps tokens at random: the control that a press must beat.
kind: evict
backends: [kvpress]
request:
  press: {class: RandomPress, seed: 0, compression_ratio: "{{ 1 - 1 / rate }}"}
