use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    ops::Deref,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::mpsc;

use super::{Endpoint, soon, until, uri};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidings");

/// A command that the environment of whoever runs the tests does not configure.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TIDINGS_")) {
        command.env_remove(name);
    }
    command
}

/// A script has to work with macOS's tools too, and `tests/bin` has what it needs for that.
pub fn shell(script: &str) -> Command {
    let mut shell = command("sh");
    let path = format!("{}/tests/bin:{}", env!("CARGO_MANIFEST_DIR"), std::env::var("PATH").unwrap());
    shell.args(["-ec", script]).env("PATH", path);
    shell
}

/// An orphan that nobody has reaped has ended too.
pub fn has_ended(process: Pid) -> bool {
    #[cfg(target_os = "linux")]
    if fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| stat.contains(") Z ")) {
        return true;
    }
    test_kill_process(process).is_err()
}

pub fn tidings(arguments: &[&str]) -> Command {
    let mut command = command(BINARY);
    command.args(arguments);
    command
}

/// `cargo test` builds the examples; `cargo test --test server` alone does not.
pub fn example(name: &str) -> Command {
    let mut command = command(Path::new(BINARY).with_file_name("examples").join(name));
    command.arg("127.0.0.1:0");
    command
}

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    lines: mpsc::UnboundedReceiver<String>,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        let spawned =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::unbounded_channel());
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, stderr }
    }

    pub async fn line(&mut self) -> String {
        soon("a line on stdout", self.lines.recv())
            .await
            .unwrap_or_else(|| panic!("stdout ended: {}", self.log()))
    }

    pub async fn listening(&mut self) -> Endpoint {
        Endpoint::new(self.line().await.strip_prefix("listening on http://").unwrap().into())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    pub async fn logs(&self, text: &str) {
        until(text, async || self.log().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("an exit", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    #[cfg(target_os = "linux")]
    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// A figure from `/proc/PID/status`, such as `VmRSS`.
    #[cfg(target_os = "linux")]
    pub fn kibibytes(&self, field: &str) -> usize {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        status
            .lines()
            .find(|line| line.starts_with(field))
            .unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The kernel's own list of the process's watches.
    #[cfg(target_os = "linux")]
    pub fn kernel_watches(&self) -> Vec<String> {
        let infos = fs::read_dir(self.proc("fdinfo"))
            .unwrap()
            .filter_map(|fd| fs::read_to_string(fd.ok()?.path()).ok());
        infos
            .flat_map(|info| {
                info.lines()
                    .filter(|line| line.starts_with("inotify wd:"))
                    .map(String::from)
                    .collect::<Vec<_>>()
            })
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("the process logged:\n{}", self.log());
        }
    }
}

/// `tidings serve` on a fresh root, beside which there is a folder that it does not serve.
pub struct Server {
    pub process: Process,
    pub endpoint: Endpoint,
    pub root: PathBuf,
    pub outside: PathBuf,
    _scratch: TempDir,
}

impl Server {
    pub async fn start(options: &[&str]) -> Self {
        Self::start_with(options, |_| command(BINARY)).await
    }

    /// `launcher` is given the scratch folder, which holds `root` and `out`.
    pub async fn start_with(options: &[&str], launcher: impl FnOnce(&Path) -> Command) -> Self {
        let scratch = TempDir::new().unwrap();
        let base = scratch.path().canonicalize().unwrap();
        let (root, outside) = (base.join("root"), base.join("out"));
        [&root, &outside].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let mut command = launcher(&base);
        let mut process = Process::spawn(
            command
                .arg("serve")
                .arg(&root)
                .args(["--listen", "127.0.0.1:0"])
                .args(options)
                .current_dir(&base),
        );
        Self { endpoint: process.listening().await, process, root, outside, _scratch: scratch }
    }

    /// In user and mount namespaces of its own, in which `script` runs first, in the scratch folder.
    pub async fn start_unshared(options: &[&str], script: &str) -> Self {
        Self::start_with(options, |_| {
            let mut unshared = command("unshare");
            unshared.args(["-Urm", "sh", "-ec", &format!(r#"{script}; exec "$0" "$@""#), BINARY]);
            unshared
        })
        .await
    }

    /// As a user whom permissions bind. The script runs first, beside the root.
    pub async fn start_unprivileged(script: &str) -> Self {
        Self::start_with(&[], |scratch| {
            super::sh(scratch, &format!("chmod 755 . root; {script}"));
            if !rustix::process::geteuid().is_root() {
                return command(BINARY);
            }
            // Root reads anything, so the server runs as nobody, from a copy that nobody can reach.
            super::sh(scratch, &format!("cp '{BINARY}' tidings; chmod 755 tidings"));
            let mut as_nobody = command(scratch.join("tidings"));
            as_nobody.uid(65534).gid(65534);
            as_nobody
        })
        .await
    }

    /// Runs a script in the root, as a server from `start_unshared` sees it.
    pub fn sh_unshared(&self, script: &str) {
        let mut entering = command("nsenter");
        entering.args(["-U", "-m", "--preserve-credentials", "-t", &self.process.child.id().to_string()]);
        let status = entering.args(["sh", "-ec", &format!(r#"cd "$0"; {script}"#)]).arg(&self.root).status();
        assert!(status.unwrap().success(), "{script}");
    }

    /// Takes tokens that are signed with `KEY`, which is in a file as Windows saves it.
    pub async fn start_signed(options: &[&str]) -> Self {
        Self::start_with(&[&["--signing-key-file", "out/key"], options].concat(), |scratch| {
            fs::write(scratch.join("out/key"), format!("\u{feff}{}\r\n", super::KEY)).unwrap();
            command(BINARY)
        })
        .await
    }

    /// The route of a path in the root, which is appended as it is.
    pub fn file(&self, path: &str) -> String {
        self.uri(path).replacen("file://", "/files", 1)
    }

    /// Serves `root` as a link to the folder `v1`.
    pub async fn start_linked(options: &[&str]) -> Self {
        Self::start_with(options, |scratch| {
            super::sh(scratch, "mv root v1; ln -s v1 root");
            command(BINARY)
        })
        .await
    }

    /// Kills the server, and starts another on the same root and port.
    pub async fn restart(&mut self, options: &[&str]) {
        let _ = (self.process.child.kill(), self.process.child.wait());
        let mut command = tidings(&["serve", "root", "--listen", &self.endpoint.address]);
        super::news::isolate(&mut command, &self.outside);
        self.process = Process::spawn(command.args(options).current_dir(self.root.parent().unwrap()));
        self.endpoint = self.process.listening().await;
    }

    /// `path` is appended as it is, so that it can hold escapes and dots.
    pub fn uri(&self, path: &str) -> String {
        format!("{}/{path}", uri(&self.root)).trim_end_matches('/').into()
    }

    /// Runs a script in the root, with `$OUT` outside it.
    pub fn sh(&self, script: &str) {
        super::sh(&self.outside, &format!("OUT=$PWD; cd ../root 2>/dev/null || cd ..; {script}"));
    }
}

impl Deref for Server {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

/// The limit is lowered in a user namespace of the server's own, so the machine's stays as it is.
#[cfg(target_os = "linux")]
pub async fn with_two_kernel_watches(options: &[&str]) -> Server {
    Server::start_with(options, |scratch| {
        super::sh(scratch, "mkdir -p root/a root/b root/c/d");
        let mut limited = command("unshare");
        limited.args([
            "-Ur",
            "sh",
            "-c",
            r#"echo 2 >/proc/sys/user/max_inotify_watches && exec "$0" "$@""#,
            BINARY,
        ]);
        limited
    })
    .await
}
