input_len: null    # 1024, unless a file gives the prompts
output_len: null   # 256, unless a file gives the lengths
requests: null     # 32, or the concurrency if that is more, or what a file holds
concurrency: null  # closed loop; with no rate or trace either, all at once
steady_state: auto # with a concurrency, unless `requests` is given
rate: null         # open loop, in requests/s; or `search`
burstiness: 1.0    # Poisson; lower is burstier; or `constant`
trace: null
trace_speed: 1.0
prompts: null
max_input_len: null
keep_prefixes: false
input_range_ratio: 0.0
output_range_ratio: 0.0
prefix_ratio: 0.0
prefixes: 1
turns: 1           # of each conversation
later_input_len: null  # new tokens in each later turn; null is input_len
think_time_s: 0.0
images: 0          # in each request
image_size: null   # 512x512
api: completions
text_prompts: false
extra_body: {}
max_ttft_ms: null
max_tpot_ms: null
max_e2el_ms: null
min_attainment: 0.95
