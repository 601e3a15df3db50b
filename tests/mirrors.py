"""A package index and a model hub on loopback, which hold what a test puts there."""

import hashlib
import json
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from helpers import FAKES

REVISION = "0123456789abcdef" * 2 + "01234567"


def write_wheel(folder, name, version, requires=(), python="py3", edit=("", ""), files=None):
    """A wheel named vllm holds the fake engine."""
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-{python}-none-any.whl"
    sources = {str(file.relative_to(FAKES)): file.read_text().replace(*edit) for file in FAKES.rglob("*.py")}
    with zipfile.ZipFile(path, "w") as wheel:
        for file, text in (sources if name == "vllm" else files or {}).items():
            wheel.writestr(file, text)
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {requirement}" for requirement in requires]
        wheel.writestr(f"{info}/METADATA", "\n".join(fields) + "\n")
        wheel.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {python}-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.wheels, self.models, self.tokens, self.downloads = {}, {}, {}, []
        self.env = {
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_CACHE_DIR": str(folder / "uv"),
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_HTTP_RETRIES": "0",
            "HF_ENDPOINT": self.url,
            "HF_HUB_OFFLINE": "0",  # this hub is on loopback
            "HF_HOME": str(folder / "hf"),
        }

    def publish(self, name, version, day, **options):
        self.wheels[write_wheel(self.folder, name, version, **options)] = day

    def add_model(self, hub_id, files, token=None):
        self.models[hub_id], self.tokens[hub_id] = files, token


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        parts = urlsplit(self.path).path.strip("/").split("/")
        if parts[0] == "simple":
            self.list_wheels(parts[1])
        elif parts[0] == "wheels":
            self.answer(200, (self.server.folder / parts[1]).read_bytes())
        elif parts[0] == "api":
            self.describe_model("/".join(parts[2:4]), "tree" in parts)
        else:
            self.send_file("/".join(parts[:2]), parts[-1])

    do_HEAD = do_GET

    def list_wheels(self, name):
        files = [
            {"filename": path.name, "url": f"/wheels/{path.name}", "hashes": {}}
            | ({"upload-time": f"{day}T12:00:00Z"} if day else {})
            for path, day in self.server.wheels.items()
            if path.name.startswith(f"{name}-")
        ]
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
        self.answer(200 if files else 404, page, Content_Type="application/vnd.pypi.simple.v1+json")

    def describe_model(self, hub_id, as_tree):
        files = self.server.models.get(hub_id)
        if files is None:
            self.answer(404, X_Error_Code="RepoNotFound")
        elif as_tree:
            entries = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": name} for name in files
            ]
            self.answer(200, entries)
        else:
            self.answer(200, {"id": hub_id, "sha": REVISION, "siblings": [{"rfilename": n} for n in files]})

    def send_file(self, hub_id, name):
        content, token = self.server.models.get(hub_id, {}).get(name), self.server.tokens.get(hub_id)
        if token and self.headers["Authorization"] != f"Bearer {token}":
            return self.answer(401, X_Error_Code="GatedRepo")
        if content is None:
            return self.answer(404, X_Error_Code="EntryNotFound")
        if self.command == "GET":
            self.server.downloads.append(name)
        return self.answer(200, content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=REVISION)


@contextmanager
def running_mirror(folder):
    folder.mkdir()
    with Mirror(folder) as mirror:
        threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mirror
        finally:
            mirror.shutdown()
