"""An engine from outside, with the fake behind it. Like kvpress, it evicts and does not serve."""

from pathlib import Path

from orchestrator.extend import InstallableEngine


class FakePresses(InstallableEngine):
    is_reference = True

    def command(self, launch, site):
        own = {"port": site.port, "served_model_name": site.served_model}
        return [site.python, str(Path(__file__).with_name("fake_engine.py")), *self.flags(launch, own)]

    def recall_fields(self, expected, question):
        return {"question_unknown": bool(question)}
