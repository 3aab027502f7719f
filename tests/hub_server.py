"""A read-only Hugging Face Hub on the loopback interface, for the real client to download from.

with serve_hub(tmp_path) as hub:
    hub.add("datasets/user/pets", {"data/train-00000-of-00001.parquet": data})
    hub.add("user/model", {"config.json": b"{}"}, revision=PINNED_COMMIT)

Inside the block, this process and its children use that server and an empty cache.
"""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

API = re.compile(r"/api/(?:models/|(?=datasets/))(?P<repo>(datasets/)?[^/]+/[^/]+)(/(?P<verb>\w+)/(?P<rev>[^/]+))?/?")
FILE = re.compile(r"/(?P<repo>(datasets/)?[^/]+/[^/]+)/resolve/(?P<rev>[^/]+)/(?P<name>.+)")
STALL_SECONDS = 30


class Hub(ThreadingHTTPServer):
    """`downloads` lists the files sent. `fault` injects a failure: "cut", "404", "html", or "offline".

    A request whose path holds `stalls` gets no response for `STALL_SECONDS`.
    """

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cache = cache
        self.commits = {}
        self.plain_files = {}  # by URL path, for other download clients
        self.downloads = []
        self.fault = self.stalls = None
        self.closing = threading.Event()

    def add(self, repo, files, revision=None):
        """Commit `files` (name to bytes) to `repo` as its new `main`, and return the commit's hash."""
        commit = revision or hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[repo, commit] = self.commits[repo, "main"] = commit, dict(files)
        return commit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if hub.stalls and hub.stalls in path:
            return hub.closing.wait(STALL_SECONDS)
        if hub.fault == "offline":
            return None  # the connection closes without a response
        if path in hub.plain_files:
            return self.send_file(path, hub.plain_files[path], {})
        match = API.fullmatch(path) or FILE.fullmatch(path)
        if not match or (match["repo"], "main") not in hub.commits:
            return self.send_missing("RepoNotFound")
        commit, files = hub.commits.get((match["repo"], unquote(match["rev"] or "main")), (None, None))
        if commit is None:
            return self.send_missing("RevisionNotFound")
        if match.re is FILE:
            name = unquote(match["name"])
            if name not in files:
                return self.send_missing("EntryNotFound", {"X-Repo-Commit": commit})
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}
            return self.send_file(name, files[name], headers)
        if match["verb"] == "tree":
            response = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            response = {"id": match["repo"].removeprefix("datasets/"), "sha": commit, "siblings": siblings}
        return self.send(200, json.dumps(response).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def send_file(self, name, data, headers):
        fault = self.server.fault
        if fault == "404":
            return self.send_missing("EntryNotFound")
        if self.command == "GET":
            self.server.downloads.append(name)
            if fault == "cut":
                data = data[: len(data) // 2]
            if fault == "html":  # of the right length, which is all that the Hub's client checks
                data = b"<html>Sign in to this network</html>".ljust(len(data))
        return self.send(200, data, headers)

    def send_missing(self, code, headers=None):
        self.send(404, b"{}", {"X-Error-Code": code, **(headers or {})})

    def send(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serve_hub(directory):
    with Hub(directory / "hub-cache") as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("NO_PROXY", "127.0.0.1")
        # The client reads its environment once, on import.
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(hf_api.api, "endpoint", hub.url)
        settings = {"HF_HUB_CACHE": str(hub.cache), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        for name, value in settings.items():
            patch.setenv(name, str(value))
            patch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.closing.set()
            hub.shutdown()
