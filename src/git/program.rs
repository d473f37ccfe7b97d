//! Reading a repository's objects through the `git` program's plumbing, which runs no filter or hook.

use std::{
    ffi::OsStr,
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
};

fn command(work_tree: &Path) -> Command {
    let mut git = Command::new("git");
    // An agent that was started from one of git's hooks passes these on, and they name another repository.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        git.env_remove(variable);
    }
    git.current_dir(work_tree).args(["-c", "core.fsmonitor=false", "-c", "log.showSignature=false"]);
    git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    git
}

/// What a git command prints. The error has the first line of its complaint.
pub fn output_of(work_tree: &Path, arguments: &[impl AsRef<OsStr>]) -> io::Result<Vec<u8>> {
    let output = command(work_tree).args(arguments).output();
    let output = output.map_err(|cause| io::Error::other(format!("git cannot be run: {cause}")))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("git failed: {}", complaint.lines().next().unwrap_or("it gave no cause"))))
}

/// One `git cat-file`, for reading many blobs. It starts with the first, and ends when this is dropped.
pub struct BlobReader {
    pub work_tree: PathBuf,
    running: Option<CatFile>,
}

struct CatFile {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Drop for CatFile {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl BlobReader {
    pub fn new(work_tree: PathBuf) -> Self {
        Self { work_tree, running: None }
    }

    /// `name` is a blob's id, or `COMMIT:PATH`.
    pub fn read(&mut self, name: &[u8], max_bytes: u64) -> io::Result<Vec<u8>> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, "git no longer has it");
        if name.contains(&b'\n') {
            return Err(missing());
        }
        // After a failure the process is dropped, since its output may be left half read.
        let mut git = match self.running.take() {
            Some(git) => git,
            None => self.start()?,
        };
        git.process.stdin.as_ref().ok_or_else(missing)?.write_all(&[name, b"\n"].concat())?;
        let mut header = Vec::new();
        git.output.read_until(b'\n', &mut header)?;
        if header.ends_with(b" missing\n") {
            self.running = Some(git);
            return Err(missing());
        }
        let size = str::from_utf8(&header).ok().and_then(|header| header.strip_prefix("blob "));
        let size: u64 = size.and_then(|size| size.trim().parse().ok()).ok_or_else(missing)?;
        if size > max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = vec![0; size as usize + 1];
        git.output.read_exact(&mut bytes)?;
        bytes.pop();
        self.running = Some(git);
        Ok(bytes)
    }

    fn start(&self) -> io::Result<CatFile> {
        let mut git = command(&self.work_tree);
        git.args(["cat-file", "--batch=%(objecttype) %(objectsize)"]);
        let mut process = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let output = BufReader::new(process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(CatFile { process, output })
    }
}
