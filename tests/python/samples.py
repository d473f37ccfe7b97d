"""Types the samples of the README, the tutorial and the protocols' pages into terminals, and compares what they print.

Usage: python samples.py PATH_TO_TIDINGS

Every block of code on those pages is played, according to the words after its opening fence:

    console terminal=N   A line that begins with `$` is typed, `^C` is pressed, and any other line must be printed.
    sh terminal=N        Each line is typed, and must succeed or start a server.
    python file=NAME     It is saved in the first terminal's folder.
    text heard           It must be what the hooks last told the coding agent.
    json                 It must parse.

Each page gets a network and processes of its own, so that it can use the default port, and leaves nothing running.
`cargo run` and `docker` are replaced by scripts that start the binary as they would. `docker/test-image` tests the real image.
"""

import json
import os
import pty
import queue
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import termios
import threading
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
BINARY = Path(sys.argv[1]).resolve()
PATIENCE = 60
PROMPT = re.compile(r"<exit (\d+)>")
# These differ from run to run: times, sequence numbers and UUIDs.
VARYING = re.compile(r"(\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d(\.\d+Z)?|\b\d{16}\b|[0-9a-f-]{36}")

CARGO = '[ "$1 $2 $3" = "run --release --" ] && shift 3 && exec tidings "$@"'
DOCKER = """
[ "$1" = build ] && exec test -f "$3"
for word; do
    case $previous in
        -e) passed="$passed $word=$(printenv "$word")" ;;
        -v) workspace=${word%:/workspace:ro} ;;
    esac
    previous=$word
done
image=$(sed -n 's/^ENV PATH=[^ ]* //p' docker/Dockerfile)
env -i $image $passed "$(command -v tidings)" serve "$workspace" >/dev/null 2>&1 &
until tidings health >/dev/null 2>&1; do kill -0 $! || exit 1; done
"""


class Terminal:
    def __init__(self, folder, environment):
        self.shell, self.keyboard = pty.fork()
        if self.shell == 0:
            os.chdir(folder)
            settings = termios.tcgetattr(0)
            settings[3] = settings[3] & ~termios.ECHO | termios.NOFLSH
            termios.tcsetattr(0, termios.TCSANOW, settings)
            os.execve("/bin/bash", ["bash", "--norc", "--noediting"], {**environment, "PS1": r"\n<exit $?>\n"})
        self.lines = queue.Queue()
        self.previous = ""
        self.is_at_prompt = False
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in open(self.keyboard, closefd=False):
            if line.strip():
                self.lines.put(line.rstrip())

    def next_line(self):
        line = self.lines.get(timeout=PATIENCE)
        # A file that is created and then filled is reported again, if the two fall into different batches.
        if line.startswith("updated  ") and line.split()[1:] == self.previous.split()[1:]:
            return self.next_line()
        self.previous = line
        self.is_at_prompt = bool(PROMPT.fullmatch(line))
        return line

    def wait_for_prompt(self):
        if not self.is_at_prompt:
            line = self.next_line()
            assert self.is_at_prompt, f"the page lacks the line {line!r}"
            assert line in ("<exit 0>", "<exit 130>"), f"the command ended with {line}"

    def type(self, command):
        self.wait_for_prompt()
        self.is_at_prompt = False
        os.write(self.keyboard, f"{command}\n".encode())

    def run(self, command):
        self.type(command)
        printed = []
        while not self.is_at_prompt and not any(line.startswith("listening on") for line in printed):
            printed.append(self.next_line())
        assert not self.is_at_prompt or printed[-1] == "<exit 0>", printed

    def interrupt(self):
        os.write(self.keyboard, b"\x03")

    def folder(self):
        return Path(f"/proc/{self.shell}/cwd").resolve()


class Page:
    """What a reader has: a home folder, and some terminals."""

    # The terminals in which a program still runs at the page's end.
    busy_terminals = ["1"]

    def __init__(self, home):
        self.home = home
        self.terminals = {}
        tools = home / "bin"
        tools.mkdir()
        (tools / "tidings").symlink_to(BINARY)
        for name, script in [("cargo", CARGO), ("docker", DOCKER)]:
            (tools / name).write_text(f"#!/bin/sh\n{script}\n")
            (tools / name).chmod(0o755)
        path = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1"}

    def starting_folder(self, terminal):
        return self.home

    def terminal(self, number):
        if number not in self.terminals:
            self.terminals[number] = Terminal(self.starting_folder(number), self.environment)
        return self.terminals[number]

    def before(self, line):
        """Does what the page says that someone else does."""

    def assert_same(self, printed, shown):
        printed = printed.replace(str(self.home), "/home/you")
        assert VARYING.sub("?", printed) == VARYING.sub("?", shown), f"\nprinted:\n{printed}\nthe page shows:\n{shown}"

    def play_console(self, terminal, text):
        for line in text.splitlines():
            self.before(line)
            if line.startswith("$ "):
                terminal.type(line[2:])
            elif line == "^C":
                terminal.interrupt()
            else:
                self.assert_same(terminal.next_line(), line)

    def play(self, markdown):
        blocks = re.findall(r"^```([^\n]*)\n(.*?)^```", markdown, re.S | re.M)
        assert len(blocks) >= 3
        for fence, text in blocks:
            kind, _, argument = fence.partition(" ")
            value = argument.partition("=")[2]
            if kind == "console":
                self.play_console(self.terminal(value), text)
            elif kind == "sh":
                for line in text.splitlines():
                    self.before(line)
                    self.terminal(value or "1").run(line)
            elif kind == "python":
                (self.terminal("1").folder() / value).write_text(text)
            elif fence == "text heard":
                self.assert_same(self.heard(), text.rstrip())
            else:
                assert fence == "json", f"a block of {fence!r} cannot be played"
                json.loads(text)
        for number, terminal in self.terminals.items():
            if number not in self.busy_terminals:
                terminal.wait_for_prompt()


class Tutorial(Page):
    busy_terminals = ["1", "2"]


class Readme(Page):
    """The first two terminals are in a checkout, and the third is in a project with a coding agent."""

    def __init__(self, home):
        super().__init__(home)
        self.checkout = home / "tidings"
        self.project = home / "shop"
        self.calls = 0
        shutil.copytree(CHECKOUT / "docker", self.checkout / "docker")
        self.sh("mkdir tidings/src shop; touch tidings/src/lib.rs", home)
        (self.project / "cart.py").write_text("TAX = 0.19\n\ndef total(prices):\n    return sum(prices) * (1 + TAX)\n")
        self.sh("git init -q; git add .; git -c user.name=You -c user.email=you@example.com commit -qm First", self.project)

    def starting_folder(self, terminal):
        return self.project if terminal == "3" else self.checkout

    def sh(self, script, folder, **options):
        return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=self.environment, text=True, **options)

    def hook(self, event, **fields):
        """Runs the command that `init` has written, as Claude Code would."""
        settings = json.loads((self.project / ".claude/settings.json").read_text())
        event_json = json.dumps({"hook_event_name": event, "session_id": "9f3c1a", "cwd": str(self.project), **fields})
        answer = self.sh(settings["hooks"][event][0]["hooks"][0]["command"], self.project, input=event_json)
        return json.loads(answer or "{}")

    def call(self, command):
        """Returns the reason if the agent's command is blocked."""
        self.calls += 1
        call = {"tool_name": "Bash", "tool_use_id": f"call-{self.calls}", "tool_input": {"command": command}}
        if reason := self.hook("PreToolUse", **call).get("reason"):
            return reason
        self.hook("PostToolUse", **call, tool_response={"stdout": self.sh(command, self.project)})

    def heard(self):
        self.hook("SessionStart", source="startup")
        self.hook("UserPromptSubmit", prompt="Read the cart")
        self.call("cat cart.py")
        self.sh("sed -i s/0.19/0.21/ cart.py", self.project)
        return self.hook("UserPromptSubmit", prompt="Round the total")["hookSpecificOutput"]["additionalContext"].rstrip()

    def before(self, line):
        if line == '{"passing":false}':
            self.sh("""tidings publish build '{"passing": false}'""", self.home)
        elif line == "updated  src/lib.rs":
            self.sh("echo // >>src/lib.rs", self.checkout)
        elif line == "The build is now {'passing': True}" and not self.terminal("1").is_at_prompt:
            self.sh("""tidings publish build '{"passing": true}'""", self.home)
        elif line.startswith("docker build"):
            self.terminal("1").interrupt()
            while not self.terminal("1").is_at_prompt:
                self.terminal("1").next_line()
        elif line.startswith("$ tidings undo"):
            assert "cart.py" in self.call("git checkout .")
            self.call("sed -i 's/return .*/return round(sum(prices) * (1 + TAX), 2)/' cart.py")
            self.call("echo 'import cart' >test_cart.py")
        elif line.startswith("To apply it again"):
            assert self.sh("git diff --numstat", self.project) == "1\t1\tcart.py\n"
            assert "TAX = 0.21" in (self.project / "cart.py").read_text()


PAGES = {"README.md": Readme, "docs/tutorial.md": Tutorial, "docs/tesseron.md": Page, "docs/ahp.md": Page}
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]

if len(sys.argv) == 2:
    for name in PAGES:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*NAMESPACES, sys.executable, __file__, BINARY, name, Path(folder).resolve()], check=True)
        print("ok:", name)
else:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the samples may run only in a network of their own"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    name, folder = sys.argv[2:]
    PAGES[name](Path(folder)).play((CHECKOUT / name).read_text())
