import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

SAYS = {
    "explore_a_sweep": "6 of 6 cells were measured",
    "track_down_a_regression": "max_running_requests unset -> 1",
    "does_compression_pay": "not_kv_bound",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_on_the_sample_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert SAYS[path.stem] in "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
