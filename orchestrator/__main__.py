import atexit
import gc
import sys

from orchestrator.cli.main import main

# Searching MLflow's many objects for garbage, often and again at exit, would take a quarter of the time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
sys.exit(main(sys.argv[1:]))
