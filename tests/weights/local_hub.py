"""A server that speaks as much of the Hub's protocol as huggingface_hub needs to push and load."""

import base64
import hashlib
import json
from dataclasses import dataclass, field

from support import QuietHandler


@dataclass
class Hub:
    url: str = ""
    commits: dict = field(default_factory=dict)  # (repo, branch or hash) to (hash, files)
    private: dict = field(default_factory=dict)
    tokens: set = field(default_factory=set)
    tamper: object = None  # Changes the bytes of a weights file on their way out.


def handler_for(hub):
    class Handler(QuietHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            hub.tokens.add(self.headers.get("Authorization"))
            match self.path.partition("?")[0].strip("/").split("/"):
                case ["api", "repos", "create"]:
                    request = json.loads(body)
                    repo = f"{request['organization']}/{request['name']}"
                    hub.private[repo] = request.get("private", request.get("visibility") == "private")
                    answer = {"url": f"{hub.url}/{repo}"}
                case ["api", "models", _, _, "preupload", _]:
                    files = json.loads(body)["files"]
                    answer = {
                        "files": [
                            {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files
                        ]
                    }
                case ["api", "models", owner, name, "commit", branch]:
                    added = [
                        line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"
                    ]
                    commit, repo = hashlib.sha1(body).hexdigest(), f"{owner}/{name}"
                    files = {file["path"]: base64.b64decode(file["content"]) for file in added}
                    hub.commits[repo, branch] = hub.commits[repo, commit] = commit, files
                    answer = {"commitOid": commit, "commitUrl": f"{hub.url}/{repo}/commit/{commit}"}
                case _:  # Checking a card, or making a branch.
                    answer = {}
            self.reply(json.dumps(answer).encode())

        def do_GET(self):
            owner, name, _, revision, file = (self.path.strip("/").split("/") + [""] * 5)[:5]
            commit, files = hub.commits.get((f"{owner}/{name}", revision), ("", {}))
            if file not in files:
                return self.reply(status=404, X_Error_Code="EntryNotFound" if commit else "RepoNotFound")
            content = files[file]
            sent = hub.tamper(content) if hub.tamper and file.endswith(".safetensors") else content
            return self.reply(
                sent, length=len(content), ETag=f'"{hashlib.sha1(content).hexdigest()}"', X_Repo_Commit=commit
            )

        do_HEAD = do_GET

    return Handler
