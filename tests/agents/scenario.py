"""Five real agents work in one project, and the mock model checks what reaches it. `run` starts this."""

import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mock_model import MockModel

assert [name for _, name in socket.if_nameindex()] == ["lo"], "agents may run only with loopback as their network"

tidings_folder, agents_folder, place, *chosen = sys.argv[1:]
# Not in /tmp, where Codex's sandbox would let a command write to the home folder.
scratch = Path(tempfile.mkdtemp(dir=place)).resolve()
home = scratch / "home"
project = scratch / "my project"
temporary = scratch / "tmp"
model = MockModel()
opencode_provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{model.url}/v1"}, "models": {"m": {}}}
environment = {
    "PATH": ":".join([tidings_folder, agents_folder, str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"]),
    "HOME": str(home),
    "TMPDIR": str(temporary),
    "ANTHROPIC_BASE_URL": model.url,
    "ANTHROPIC_API_KEY": "mock",
    "MOCK_KEY": "mock",
    "GOOGLE_GEMINI_BASE_URL": model.url,
    "GEMINI_API_KEY": "mock",
    "COPILOT_OFFLINE": "true",
    "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1",
    "COPILOT_MODEL": "mock",
    "OPENCODE_CONFIG_CONTENT": json.dumps({"model": "mock/m", "provider": {"mock": opencode_provider}}),
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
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
    "copilot": {
        "start": ["copilot", "--allow-all-tools", "-p", "Go."],
        "resume": ["copilot", "--allow-all-tools", "--continue", "-p", "Go on."],
        "shell": lambda command: ("bash", {"command": command, "description": "Run."}),
        "read": lambda path: ("view", {"path": str(project / path)}),
        "write": lambda path, text: ("create", {"path": str(project / path), "file_text": text + "\n"}),
        "edit": lambda path, old, new: ("edit", {"path": str(project / path), "old_str": old, "new_str": new}),
    },
    "opencode": {
        "start": ["opencode", "run", "Go."],
        "resume": ["opencode", "run", "--continue", "Go on."],
        "shell": lambda command: ("bash", {"command": command, "description": "Run."}),
        "read": lambda path: ("read", {"filePath": str(project / path)}),
        "write": lambda path, text: ("write", {"filePath": str(project / path), "content": text + "\n"}),
        "edit": lambda path, old, new: ("edit", {"filePath": str(project / path), "oldString": old, "newString": new}),
    },
}
AGENTS = {name: tools for name, tools in AGENTS.items() if name in chosen or not chosen}
NEWS = "Changed since you were last told"
COMMITTED = "one\ntwo\nthree\n"
BLOCK = "Tidings stopped this call"
CONFLICT = "Your changes conflict with the main checkout"
LOSS = "Your call discarded uncommitted work that was not yours"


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

    request = yield tools["shell"](f"git checkout -- {shared.name}")
    assert request.count(BLOCK) == 1 and "the person's line" in shared.read_text(), request[-3000:]
    request = yield tools["shell"](f"git checkout -- {shared.name}")
    # Codex's sandbox does not let git write its index.
    assert request.count(BLOCK) == 1 and (name == "codex" or shared.read_text() == COMMITTED), request[-3000:]
    assert request.count(NEWS) == 1 and LOSS not in request, request[-3000:]

    draft = project / f"draft-{name}.md"
    draft.write_text("the person's plan\n")
    request = yield tools["shell"]("python3 tidy.py")
    assert request.count(f"{LOSS}: {draft.name} (deleted).") == 1 and not draft.exists(), request[-3000:]
    request = yield tools["shell"](re.search(r"To bring it back: (tidings restore \d+ --lost)", request)[1])
    assert draft.exists() and draft.read_text() == "the person's plan\n", request[-3000:]
    draft.unlink()

    # The script's edit comes at the start of a call that goes on for seconds, as one that also runs tests does.
    script = f"import time; open('{name}.py', 'a').write('mine = 1'); time.sleep(3)"
    yield tools["shell"](f'python3 -uc "{script}"')
    assert "mine" in (project / f"{name}.py").read_text()
    # Git alone would not do for Codex, whose sandbox does not let it write its index.
    request = yield tools["shell"](f"git show HEAD:{name}.py > {name}.py; git checkout -- {name}.py")
    assert request.count(BLOCK) == 1 and request.count(LOSS) == 1, request[-3000:]
    assert "mine" not in (project / f"{name}.py").read_text(), request[-3000:]


def resumed_session(name):
    request = yield
    assert "added while-away.txt" in request, request[-3000:]
    for later in list(AGENTS)[list(AGENTS).index(name) + 1 :]:
        assert f"added by-{later}.txt (by {later})" in request, request[-3000:]


def turn_to_undo(name, tools):
    yield
    yield tools["read"](f"by-{name}.txt")
    yield tools["edit"](f"by-{name}.txt", "final", "changed")
    yield tools["shell"](f"echo made > made-{name}.txt; rm {name}.py")


def turn_that_undoes(tools):
    yield
    request = yield tools["shell"]("tidings undo --yes")
    assert "To apply it again: tidings redo" in request, request[-3000:]


def files_now():
    return {file.name: file.read_bytes() for file in project.iterdir() if file.is_file()}


def check_undo(name, tools):
    """The person undoes a turn and redoes it. Then the agent undoes it, in its sandbox if it has one."""
    before = files_now()
    play(tools["resume"], turn_to_undo(name, tools))
    after = files_now()
    assert after[f"by-{name}.txt"] == b"changed\nmore\n" and f"made-{name}.txt" in after and f"{name}.py" not in after
    printed = run("tidings", "undo")
    assert files_now() == before and f"{name}-" in printed and "Go on." in printed, printed
    redo = printed.split()[-3:]
    run(*redo)
    assert files_now() == after
    play(tools["resume"], turn_that_undoes(tools))
    assert files_now() == before
    assert f"turn {redo[-1]} " in next(line for line in run("tidings", "history").splitlines() if line.endswith("undone"))
    assert "made-" not in run("tidings", "history", "--lost")


def breaking_the_tests(tools):
    wait = tools["shell"]("tidings wait -p tests --timeout 1min; echo exit $?")
    yield
    yield tools["read"]("price.py")
    yield tools["edit"]("price.py", "* 2", "* 3")
    request = yield wait
    assert "assert 6 == 4" in request and "exit 1" in request and "exit 0" not in request, request[-3000:]
    yield tools["edit"]("price.py", "* 3", "* 2")
    request = yield wait
    assert "tests passed in" in request and "exit 0" in request, request[-3000:]


def check_results():
    (project / "price.py").write_text("def double(price):\n    return price * 2\n")
    (project / "test_price.py").write_text("from price import double\n\ndef test_double():\n    assert double(2) == 4\n")
    watching = ["tidings", "run", "-p", "tests", "--watch", "--", "pytest", "-q"]
    # Python takes a file of the same size and second for unchanged, and would run its old bytecode.
    variables = {**environment, "PATH": f"{environment['PATH']}:{place}/../python/bin", "PYTHONDONTWRITEBYTECODE": "1"}
    with subprocess.Popen(watching, cwd=project, env=variables, stdout=subprocess.DEVNULL) as watcher:
        try:
            while "tests" not in run("tidings", "list", "-p"):
                assert watcher.poll() is None
                time.sleep(0.05)
            run("tidings", "wait", "-p", "tests")
            play(AGENTS["claude"]["start"], breaking_the_tests(AGENTS["claude"]))
        finally:
            watcher.terminate()


def in_a_worktree(tools):
    yield
    yield tools["shell"]("sed -i 's/^two$/from the worktree/' claude.txt")
    # The finding may come a step late.
    for _ in range(20):
        request = yield tools["shell"]("sleep 0.5")
        if CONFLICT in request:
            break
    # OpenCode reports no end when it quits, so its session may still be live in the main checkout.
    assert re.search(rf"{CONFLICT} \((opencode, )?uncommitted\) in claude\.txt, line 2\.", request), request[-3000:]
    assert "from the person" not in request, request[-3000:]
    request = yield tools["shell"](f"git -C '{project}' checkout claude.txt")
    assert "from the person" in (project / "claude.txt").read_text(), request[-3000:]
    assert request.count(CONFLICT) == 1 and "Those files are in the main checkout" in request, request[-3000:]


def check_worktree():
    """Claude Code makes a worktree of its own, while no server runs for the main checkout."""
    run("tidings", "stop")
    (project / "claude.txt").write_text("one\nfrom the person\nthree\n")
    play([*AGENTS["claude"]["start"], "--worktree", "fix"], in_a_worktree(AGENTS["claude"]))
    status = run("tidings", "status", "-p")
    assert re.search(r"fix: on \S+, no live agent, 1 uncommitted file", status), status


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


for folder in (home / ".codex", home / ".gemini", home / ".copilot", project, temporary):
    folder.mkdir(parents=True)
(home / ".codex/config.toml").write_text(
    f'model_provider = "mock"\n[model_providers.mock]\nname = "mock"\nbase_url = "{model.url}/v1"\nenv_key = "MOCK_KEY"\n'
    f'wire_api = "responses"\n[projects."{project}"]\ntrust_level = "trusted"\n'
)
(home / ".gemini/settings.json").write_text('{"security": {"auth": {"selectedType": "gemini-api-key"}}}')
(home / ".gemini/trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))
# Codex runs commands in a login shell, which sets its own PATH.
(home / ".profile").write_text(f"PATH={environment['PATH']}\n")
(home / ".copilot/config.json").write_text(json.dumps({"trustedFolders": [str(project)]}))
for agent in AGENTS:
    (project / f"{agent}.txt").write_text(COMMITTED)
    (project / f"{agent}.py").write_text("first = 0\n")
(project / "tidy.py").write_text("import glob, os\nfor name in glob.glob('draft-*'):\n    os.remove(name)\n")
run("git", "init", "-q")
print(run("tidings", "init"), end="")
run("git", "add", "-A")
run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "first")
trust_codex_hooks()

for agent, agents_tools in AGENTS.items():
    play(agents_tools["start"], first_session(agent, agents_tools))
run("tidings", "stop")
(project / "while-away.txt").write_text("new\n")
for agent, agents_tools in AGENTS.items():
    play(agents_tools["resume"], resumed_session(agent))
readers = json.loads(run("tidings", "status", "-p", "--json"))["readers"]["items"]
assert sorted(reader["name"].split(":")[0] for reader in readers) == sorted(AGENTS), "each is one reader, under its own name"
heard = [entry["agent"] for entry in json.loads(run("tidings", "status", "-p", "--json"))["agents"] if entry["lastHeard"]]
assert sorted(heard) == sorted(AGENTS), heard
for agent, agents_tools in AGENTS.items():
    check_undo(agent, agents_tools)
if "claude" in AGENTS:
    check_results()
    check_worktree()
run("tidings", "stop")
failures = home / ".local/state/tidings/hooks.log"
assert not failures.exists(), failures.read_text()
shutil.rmtree(scratch)
