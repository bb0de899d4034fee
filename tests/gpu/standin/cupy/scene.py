import json
import os
from pathlib import Path


def folder():
    return Path(os.environ["STANDIN_FOLDER"])


def setting(name, default):
    try:
        return json.loads((folder() / "scene.json").read_text()).get(name, default)
    except FileNotFoundError:
        return default


def log(**event):
    with (folder() / "log.jsonl").open("a") as file:
        file.write(json.dumps(event | {"pid": os.getpid()}) + "\n")
