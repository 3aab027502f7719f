"""The loopback Hub with tokens, private repositories and the commit protocol, large files going through Git LFS."""

import base64
import hashlib
import json
import re
from urllib.parse import urlsplit

import yaml

from tests.hub_server import STALL_SECONDS, Handler

TOKEN = "hf_made_up_for_tests"
LICENCES = {"apache-2.0", "mit", "cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "other", "unknown"}


def accept_uploads(hub):
    hub.RequestHandlerClass, hub.private, hub.objects = UploadHandler, set(), {}


class UploadHandler(Handler):
    @property
    def is_authenticated(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def send_json(self, value, status=200):
        body = json.dumps(value).encode()
        self.send(status, body, {"Content-Type": "application/json"})
        if self.command != "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub = self.server
        repo = "/".join(urlsplit(self.path).path.removeprefix("/api/models").split("/")[1:3])
        exists = (repo, "main") in hub.commits
        if hub.fault != "offline" and not self.is_authenticated and (repo in hub.private or not exists):
            return self.send(401, b"{}", {})  # a private repository looks like a missing one
        if exists and urlsplit(self.path).path == f"/api/models/{repo}":
            commit, files = hub.commits[repo, "main"]
            siblings = [{"rfilename": name} for name in files]
            return self.send_json({"id": repo, "sha": commit, "private": repo in hub.private, "siblings": siblings})
        return super().do_GET()

    do_HEAD = do_GET

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.stalls == self.path:
            return self.server.closing.wait(STALL_SECONDS)
        self.server.objects[hashlib.sha256(body).hexdigest()] = body
        return self.send_json({})

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if hub.stalls and hub.stalls in path:
            return hub.closing.wait(STALL_SECONDS)
        if path == "/api/validate-yaml":  # `RepoCard.validate` sends no token
            known = yaml.safe_load(json.loads(body)["content"].split("---\n")[1])["license"] in LICENCES
            return (
                self.send_json({})
                if known
                else self.send_json({"errors": [{"message": '"license" must be one of'}]}, 400)
            )
        if not self.is_authenticated:
            return self.send_json({"error": "Invalid username or password."}, 401)
        if match := re.fullmatch("/api/models/(.+)/commit/main", path):
            return self.create_commit(match[1], map(json.loads, body.splitlines()))
        request = json.loads(body)
        if path == "/api/repos/create":
            repo = f"{request['organization']}/{request['name']}"
            if (repo, "main") in hub.commits:
                return self.send_json({"error": "It exists", "url": f"{hub.url}/{repo}"}, 409)
            hub.add(repo, {})
            if request.get("visibility") == "private":
                hub.private.add(repo)
            return self.send_json({"url": f"{hub.url}/{repo}"})
        if path.endswith("/preupload/main"):
            modes = {
                file["path"]: "lfs" if file["path"].endswith((".keras", ".h5")) else "regular"
                for file in request["files"]
            }
            return self.send_json(
                {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
            )
        if path.endswith(".git/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{hub.url}/upload-object"}}}
            return self.send_json(
                {"transfer": "basic", "objects": [lfs_object | upload for lfs_object in request["objects"]]}
            )
        return self.send_json({}, 404)

    def create_commit(self, repo, lines):
        hub = self.server
        files = dict(hub.commits[repo, "main"][1])
        for key, value in ((line["key"], line["value"]) for line in lines):
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = hub.objects[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        commit = hub.add(repo, files)
        self.send_json({"commitOid": commit, "commitUrl": f"{hub.url}/{repo}/commit/{commit}"})
