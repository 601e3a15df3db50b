"""A sweep's fork servers on one node: one for each environment, which has imported its engine."""

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.engines import engine_for
from orchestrator.plan.starts import import_key
from orchestrator.records.config import Config
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Launch, Plan, Setup
from orchestrator.worker.environments import cached_environment, ensure_python, ours_to_install
from orchestrator.worker.fork_client import ForkRefused, ask
from orchestrator.worker.forking.messages import new_socket
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.process import GuardedProcess
from orchestrator.worker.runtime import engine_runtime, working_folder

START_SCRIPT = Path(__file__).parent / "forking/start.py"
DYING_S = 2
SERVERS_OF_THIS_DRIVER = uuid.uuid4().hex  # a name, which the driver gives its nodes


def address_of(servers_name: str, setup: Setup) -> str:
    digest = hashlib.sha256(import_key(setup)).hexdigest()[:16]
    return f"\0orchestrator-fork-{servers_name}-{digest}"


class ForkServers(ExitStack):
    """Those that it starts end when it is closed, or with this process. One that runs already is shared."""

    def __init__(self, name: str, config: Config, cwd: str) -> None:
        super().__init__()
        self.name, self._config, self._cwd = name, config, cwd
        self._processes: dict[str, GuardedProcess] = {}

    def start_installed(self, launches: Iterable[Launch]) -> None:
        """A head start. Whatever goes wrong is met again, and reported, when the node is prepared."""
        for setup in self._setups(launches).values():
            if all(cached_environment(one, self._config.cache_path) for one in ours_to_install([setup])):
                with suppress(LaunchError, OSError):
                    self._start(setup)

    def start_and_wait(self, launches: Iterable[Launch]) -> str | None:
        """Returns why they cannot be used, or None once all have imported their engines."""
        setups = self._setups(launches)
        try:
            for setup in setups.values():
                self._start(setup)
        except (LaunchError, OSError) as error:
            return str(error)
        # All of them, since no import may run beside a measurement.
        problems = [self._wait(address, setup) for address, setup in setups.items()]
        return next(filter(None, problems), None)

    def _setups(self, launches: Iterable[Launch]) -> dict[str, Setup]:
        return {address_of(self.name, launch.setup): launch.setup for launch in launches if launch.forks}

    def _start(self, setup: Setup) -> None:
        if setup.gpus and len({card.name for card in visible_gpus().cards()}) > 1:
            raise LaunchError("an import may look at the first GPU, and this node has several kinds")
        address, cache_dir = address_of(self.name, setup), self._config.cache_path
        engine = engine_for(setup.backend.kind)
        with new_socket() as listener:
            try:
                listener.bind(address)
            except OSError:
                return  # it runs already
            listener.listen()
            python = ensure_python(setup, cache_dir)
            env = self.enter_context(engine_runtime(setup, python, cache_dir)).variables
            env |= engine.import_environment(setup, python, env)
            settings = {
                "listener_file": listener.fileno(),
                "package": engine.module,
                "modules": engine.imports(setup),
                "safe_plugins": engine.fork_safe_plugins,
            }
            command = [python, str(START_SCRIPT), json.dumps(settings)]
            process = GuardedProcess(command, env, working_folder(self._cwd), 0, files=[listener.fileno()])
            self._processes[address] = self.enter_context(process)

    def _wait(self, address: str, setup: Setup) -> str | None:
        try:
            connection, _ = ask(address, {}, [], self._config.timeouts.start_s)
        except ForkRefused as error:
            process = self._processes.get(address)
            if process and process.wait(DYING_S) is not None:
                return f"the import of {setup.backend_name} {process.how_it_ended()}"
            return f"{setup.backend_name}: {error}"
        connection.close()
        return None


@contextmanager
def importing_ahead(plan: Plan) -> Iterator[None]:
    """With embedded Ray this machine is the node, so engines can be imported while Ray and MLflow start."""
    with ForkServers(SERVERS_OF_THIS_DRIVER, plan.config, str(Path.cwd())) as servers:
        if plan.config.ray.embedded:
            servers.start_installed(plan.groups)
        yield
