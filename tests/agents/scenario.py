"""Three real agents work in one project, and the mock model checks what reaches it. `run` starts this."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from mock_model import MockModel

assert [name for _, name in socket.if_nameindex()] == ["lo"], "agents may run only with loopback as their network"

scratch = Path(tempfile.mkdtemp()).resolve()
home, project, temporary, model = scratch / "home", scratch / "my project", scratch / "tmp", MockModel()
environment = {
    "PATH": ":".join([*sys.argv[1:], str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"]),
    "HOME": str(home),
    "TMPDIR": str(temporary),
    "ANTHROPIC_BASE_URL": model.url,
    "ANTHROPIC_API_KEY": "mock",
    "MOCK_KEY": "mock",
    "GOOGLE_GEMINI_BASE_URL": model.url,
    "GEMINI_API_KEY": "mock",
}


def run(*command):
    done = subprocess.run(
        command, cwd=project, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def patch(text):
    return "apply_patch", f"*** Begin Patch\n{text}\n*** End Patch\n"


AGENTS = {
    "claude": {
        "start": ["claude", "--allowedTools", "Bash,Read,Write,Edit", "-p", "Go."],
        "resume": ["claude", "--allowedTools", "Bash,Read,Write,Edit", "--continue", "-p", "Go on."],
        "shell": lambda command: ("Bash", {"command": command}),
        "read": lambda path: ("Read", {"file_path": str(project / path)}),
        "write": lambda path, text: ("Write", {"file_path": str(project / path), "content": text + "\n"}),
        "edit": lambda path, old, new: ("Edit", {"file_path": str(project / path), "old_string": old, "new_string": new}),
    },
    "codex": {
        "start": ["codex", "exec", "--sandbox", "workspace-write", "Go."],
        "resume": ["codex", "exec", "--sandbox", "workspace-write", "resume", "--last", "Go on."],
        "shell": lambda command: ("exec_command", {"cmd": command}),
        "read": lambda path: ("exec_command", {"cmd": f"sed -n '1,200p' {path}"}),
        "write": lambda path, text: patch(f"*** Add File: {path}\n+{text}"),
        "edit": lambda path, old, new: patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}"),
    },
    "gemini": {
        "start": ["gemini", "--approval-mode", "yolo", "-p", "Go."],
        "resume": ["gemini", "--approval-mode", "yolo", "--resume", "latest", "-p", "Go on."],
        "shell": lambda command: ("run_shell_command", {"command": command}),
        "read": lambda path: ("read_file", {"file_path": path}),
        "write": lambda path, text: ("write_file", {"file_path": path, "content": text + "\n"}),
        "edit": lambda path, old, new: (
            "replace",
            {"file_path": path, "instruction": "Edit.", "old_string": old, "new_string": new},
        ),
    },
}
NEWS, BLOCK = "Changed since you were last told", "Tidings stopped this call"


def first_session(name, tools):
    shared, own = project / f"{name}.txt", f"by-{name}.txt"
    yield
    request = yield tools["read"](shared.name)
    assert NEWS not in request, request[-3000:]

    shared.write_text("one\nthe person's line\nthree\n")
    run("tidings", "publish", "-p", "build", f'{{"for": "{name}"}}')
    request = yield tools["shell"]("echo unrelated")
    assert " one\n-two\n+the person's line\n three" in request, request[-3000:]
    assert f'resource build: {{"for":"{name}"}}' in request, request[-3000:]

    yield tools["write"](own, "draft")
    yield tools["edit"](own, "draft", "final")
    request = yield tools["shell"](f"echo more >> {own}")
    assert (project / own).read_text() == "final\nmore\n", request[-3000:]
    assert request.count(NEWS) == 1 and BLOCK not in request, request[-3000:]

    request = yield tools["shell"](f"echo overwritten > {shared.name}")
    assert request.count(BLOCK) == 1 and "the person's line" in shared.read_text(), request[-3000:]
    request = yield tools["shell"](f"echo overwritten > {shared.name}")
    assert request.count(BLOCK) == 1 and shared.read_text() == "overwritten\n", request[-3000:]
    assert request.count(NEWS) == 1, request[-3000:]


def resumed_session(name):
    request = yield
    assert "added while-away.txt" in request, request[-3000:]
    for later in list(AGENTS)[list(AGENTS).index(name) + 1 :]:
        assert f"added by-{later}.txt (by {later})" in request, request[-3000:]


def play(command, script):
    model.play(script)
    output = run(*command)
    assert model.is_finished and not model.failure, f"{command}:\n{model.failure}\n{output}"
    print("ok:", *command, flush=True)


def trust_codex_hooks():
    """What a user does when Codex asks."""
    options = {"cwd": project, "env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], stderr=subprocess.DEVNULL, **options) as server:
        calls = [("initialize", {"clientInfo": {"name": "test", "version": "1"}}), ("hooks/list", {"cwds": [str(project)]})]
        for number, (method, params) in enumerate(calls):
            print(json.dumps({"id": number, "method": method, "params": params}), file=server.stdin, flush=True)
            answer = next(message for message in map(json.loads, server.stdout) if message.get("id") == number)
    with (home / ".codex/config.toml").open("a") as config:
        for hook in answer["result"]["data"][0]["hooks"]:
            config.write(f"[hooks.state.{json.dumps(hook['key'])}]\ntrusted_hash = {json.dumps(hook['currentHash'])}\n")


for folder in (home / ".codex", home / ".gemini", project, temporary):
    folder.mkdir(parents=True)
(home / ".codex/config.toml").write_text(
    f'model_provider = "mock"\n[model_providers.mock]\nname = "mock"\nbase_url = "{model.url}/v1"\nenv_key = "MOCK_KEY"\n'
    f'wire_api = "responses"\n[projects."{project}"]\ntrust_level = "trusted"\n'
)
(home / ".gemini/settings.json").write_text('{"security": {"auth": {"selectedType": "gemini-api-key"}}}')
(home / ".gemini/trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
for agent in AGENTS:
    (project / f"{agent}.txt").write_text("one\ntwo\nthree\n")
run("git", "init", "-q")
print(run("tidings", "init"), end="")
trust_codex_hooks()

for agent, agents_tools in AGENTS.items():
    play(agents_tools["start"], first_session(agent, agents_tools))
run("tidings", "stop")
(project / "while-away.txt").write_text("new\n")
for agent, agents_tools in AGENTS.items():
    play(agents_tools["resume"], resumed_session(agent))
run("tidings", "stop")
failures = home / ".local/state/tidings/hooks.log"
assert not failures.exists(), failures.read_text()
shutil.rmtree(scratch)
