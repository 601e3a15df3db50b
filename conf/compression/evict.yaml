# evict:RATE on the KV-Compress fork. The budget is that of its own benchmark, where even rate 1 evicts.
kind: evict
backends: [kvcompress]
is_default: true
kept: &budget "{{ max(128, (input_len // rate - 1) // 16 * 16) }}"
request:
  max_cache_tokens: *budget
  protected_window_size: 32
  compress_once: false
