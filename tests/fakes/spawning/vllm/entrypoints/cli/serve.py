"""The slow import of an engine that spawns processes, as the real ones do."""

import ctypes
import os
import threading
import time
from pathlib import Path

MODE = os.environ.get("MODE")
PARENTS_STATE = []
os.environ["SET_BY_IMPORT"] = "yes"
with Path(os.environ["IMPORTS"]).open("a") as imports:
    print(os.getpid(), file=imports)
print("imported the engine")

if os.environ.get("FAULT") == "thread":
    threading.Thread(target=time.sleep, args=(600,), name="reporter", daemon=True).start()
if os.environ.get("LIBCUDA"):
    driver = ctypes.CDLL(os.environ["LIBCUDA"])
    if os.environ.get("FAULT") == "cuda":
        driver.cuInit(0)
IMPORTED_BY = os.getpid()
