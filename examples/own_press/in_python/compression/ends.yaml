kind: ends  # the entry point's name; or its import path, ends_method:Ends
backends: [kvpress]
