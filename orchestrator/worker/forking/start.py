"""start.py SETTINGS_AS_JSON

Runs the fork server. The engine must not see our site-packages, so this package does not go on the path.
"""

import importlib
import importlib.util
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if entry != str(folder)]  # before 3.11, Python always adds it
    spec = importlib.util.spec_from_file_location("orchestrator", folder.parent.parent / "__init__.py")
    assert spec
    sys.modules["orchestrator"] = importlib.util.module_from_spec(spec)
    server = importlib.import_module("orchestrator.worker.forking.server")
    server.main(**json.loads(sys.argv[1]))
