"""A Ray cluster and an MLflow server on this machine, as if each node were a machine of its own.

Every node has its own network, processes, host name and disk. The networks meet on a bridge that has no
link to the host and no default route. A node sees its disk at /run, and nothing else of the cluster's
folder; what lies outside that folder is visible to all. No privilege is needed.
"""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from helpers import alive, eventually
from uv import find_uv_bin

from orchestrator.cluster.private_ray import LOOPBACK_ONLY, QUIET
from orchestrator.store.location import PRIVATE_MLFLOW

WORKERS = ("worker1", "worker2")
ADDRESSES = {name: f"10.213.0.{n}" for n, name in enumerate(("head", "mlflow", *WORKERS), 1)}
TRACE = "/run/trace"  # one for each node, since fake engines name their files by pid
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

# It ends when its stdin closes, even if the test was killed, and the kernel then kills every node.
NETWORK = """
mount -t tmpfs none /run
ip link add name switch up type bridge
while [ $# -gt 0 ]; do
    ip netns add $1
    ip link add name $1 up master switch type veth peer name eth0 netns $1
    nsenter --net=/run/netns/$1 sh -ec "ip link set lo up; ip addr add $2/24 dev eth0; ip link set eth0 up"
    shift 2
done
echo ready
read _
"""
MOUNTS = """
folder=$1 name=$2; shift 2
for file in hosts resolv.conf nsswitch.conf; do
    if [ -e /etc/$file ]; then mount -n --bind "$folder/$file" /etc/$file; fi
done
mount -n --bind "$folder/$name" /run
mount -n -t tmpfs none /dev/shm
mount -n -t tmpfs none "$folder"
hostname $name
cd "$HOME"
"""
# To learn its own address, Ray points a socket at a public DNS server, even if it was told the address.
# LOOPBACK_ONLY prevents that, but is not for `ray start --address` itself: so only its children get it.
JOIN = f"""
import os, socket
from ray._private import services
from ray.scripts.scripts import main
services.get_node_ip_address = lambda address=None: socket.gethostbyname(socket.gethostname())
os.environ.update({LOOPBACK_ONLY})
main()
"""
# A node is dead after three missed checks. With less patience, a busy machine loses healthy ones.
HEALTH = {
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "3",
}
AUTH_CONFIG = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:////run/users.db
admin_username = admin
# Or else every request hashes the password anew.
auth_cache_ttl_seconds = 600
"""


def can_build():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip", "mount", "hostname")))
    trial = ["unshare", "-rnmpf", "--mount-proc", "ip", "link", "add", "type", "veth"]
    return tools and subprocess.run(trial, check=False).returncode == 0


@contextmanager
def cluster(python, folder, env=None, backend_uri="sqlite:////run/mlflow.db", wrapper=()):
    """`python` has this package and ray[default]. Every node gets `env`, and starts under `wrapper`."""
    built = Cluster(Path(python), folder, env or {}, wrapper)
    try:
        built.boot(backend_uri)
        yield built
    finally:
        built.close()


class Cluster:
    def __init__(self, python, folder, env, wrapper):
        self.python, self.folder, self._env, self._wrapper = python, folder, env, wrapper
        self.password = secrets.token_hex(12)
        self.working_dir = folder / "submitter/project"  # where commands start; no node sees it
        self._network, self._nodes, self._commands = None, {}, []
        self._credentials = {  # the workers get none
            "MLFLOW_TRACKING_URI": f"http://{ADDRESSES['mlflow']}:5000",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": self.password,
        }

    def start(self, *command, env=None):
        """Starts a command in the head's network, with the submitter's disk. Signals reach it directly."""
        env = self._credentials | LOOPBACK_ONLY | {"RAY_ADDRESS": "http://127.0.0.1:8265"} | (env or {})
        script = f'{MOUNTS}cd /run/project; exec "$@"'
        self._commands.append(self._enter("submitter", "head", script, command, env, **PIPES))
        return self._commands[-1]

    def disk(self, name):
        """What that node sees at /run."""
        return self.folder / name

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def kill(self, name):
        """The death of a node's process 1 takes with it whatever was started meanwhile."""
        _kill(_descendants(self._nodes[name]))

    def command_lines(self):
        """Of every process on every node."""
        lines = []
        for node in self._nodes.values():
            for process in _descendants(node):
                with suppress(psutil.NoSuchProcess):
                    lines.append(" ".join(process.cmdline()))
        return lines

    def boot(self, backend_uri):
        self._write_disks()
        pairs = [word for pair in ADDRESSES.items() for word in pair]
        command = ["unshare", "-rnmpf", "--kill-child", "sh", "-ec", NETWORK, "sh", *pairs]
        self._network = subprocess.Popen(command, stdin=subprocess.PIPE, **PIPES)
        assert self._network.stdout.readline() == "ready\n", self._network.stderr.read()
        (self._init,) = _descendants(self._network)

        ray = ["start", "--block", "--disable-usage-stats", f"--object-store-memory={2**27}"]
        head = ["--head", "--num-cpus=0", "--num-gpus=0", "--include-dashboard=true"]
        head.append(f"--node-ip-address={ADDRESSES['head']}")
        self._boot("head", ["ray", *ray, *head], self._credentials | LOOPBACK_ONLY)
        self._boot_mlflow(backend_uri)
        for name in WORKERS:  # they wait for the head by themselves
            worker = [f"--address={ADDRESSES['head']}:6379", f"--node-ip-address={ADDRESSES[name]}"]
            self._boot(name, [self.python, "-c", JOIN, *ray, *worker, "--num-cpus=1", "--num-gpus=1"], {})
        eventually(lambda: all([self._is_up(name) for name in self._nodes]), 180)  # noqa: C419

    def close(self):
        for command in self._commands:
            _kill(_descendants(command))
            command.kill()
        if self._network:
            self._network.stdin.close()  # it ends only after every node has
        for process in filter(None, [*self._commands, self._network, *self._nodes.values()]):
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()

    def _write_disks(self):
        token = secrets.token_hex(32)
        for name in (*ADDRESSES, "submitter"):
            home = self.disk(name) / name
            for folder in (home / ".ray", self.disk(name) / "tmp", self.disk(name) / "trace"):
                folder.mkdir(mode=0o700, parents=True)
            (home / "ray_bootstrap_config.yaml").write_text("{}")  # or a head asks cloud metadata addresses
            (home / ".ray/auth_token").touch(mode=0o600)
            (home / ".ray/auth_token").write_text(token)
        self.working_dir.mkdir()
        hosts = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        (self.folder / "hosts").write_text("".join(["127.0.0.1 localhost submitter\n", *hosts]))
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")

    def _boot_mlflow(self, backend_uri):
        # MLflow's login needs these two, which the package does not.
        install = [find_uv_bin(), "--quiet", "pip", "install", "--python", self.python, "--no-deps"]
        extras = ["--target", self.disk("mlflow") / "extras", "flask-wtf==1.3.0", "wtforms==3.2.1"]
        subprocess.run([*install, *extras], check=True)
        (self.disk("mlflow") / "auth.ini").write_text(AUTH_CONFIG)
        env = {
            "PYTHONPATH": "/run/extras",
            "MLFLOW_AUTH_CONFIG_PATH": "/run/auth.ini",
            "MLFLOW_AUTH_ADMIN_PASSWORD": self.password,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # several more processes, all unused
            "MLFLOW_MODEL_CATALOG_URI": "",  # or it may be fetched from the internet
        }
        server = ["mlflow", "server", "--app-name=basic-auth", "--workers=1", f"--host={ADDRESSES['mlflow']}"]
        stores = [f"--backend-store-uri={backend_uri}", "--artifacts-destination=/run/artifacts"]
        self._boot("mlflow", [*server, *stores], env)

    def _boot(self, name, command, env):
        script = f'{MOUNTS}"$@"; exit'  # the shell stays as process 1, to reap orphans
        with (self.folder / f"{name}.log").open("w") as log:
            self._nodes[name] = self._enter(
                name, name, script, [*self._wrapper, *command], env, stdout=log, stderr=log
            )

    def _enter(self, name, network, script, command, env, **streams):
        is_node = name in ADDRESSES
        enter = ["nsenter", f"--target={self._init.pid}", "--user", "--preserve-credentials", "--mount"]
        enter += ["--pid"] * is_node + ["nsenter", f"--net=/run/netns/{network}", "unshare", "-mu"]
        enter += ["-pf", "--mount-proc"] * is_node
        own = {  # nothing else is inherited, so no proxy and no address of a real service
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "HOME": f"/run/{name}",
            "ORCHESTRATOR_CACHE_DIR": f"/run/{name}/cache",
            "TMPDIR": "/run/tmp",
            "RAY_TMPDIR": "/run/tmp",
            "RAY_AUTH_MODE": "token",
            "CUDA_VISIBLE_DEVICES": f"GPU-logical-{name}",  # no real card
            "PYTHONUNBUFFERED": "1",
        }
        return subprocess.Popen(
            list(map(str, [*enter, "sh", "-ec", script, "sh", self.folder, name, *command])),
            env=own | QUIET | PRIVATE_MLFLOW | HEALTH | self._env | env,
            stdin=subprocess.DEVNULL,
            **streams,
        )

    def _is_up(self, name):
        assert self._nodes[name].poll() is None, self.log(name)
        return ("Uvicorn running" if name == "mlflow" else "Ray runtime started") in self.log(name)


def _descendants(process):
    return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not any(alive(process.pid) for process in processes))
