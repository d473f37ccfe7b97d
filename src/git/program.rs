//! Running the `git` program, which never changes a user's repository. Every process has a timeout.

use std::{
    ffi::{OsStr, OsString},
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, kill_process_group},
};

/// How long git may take to answer one question.
const TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_CHECK_INTERVAL: Duration = Duration::from_micros(100);
const MAX_COMPLAINT_BYTES: u64 = 4096;

/// Why git gave no answer. That is never the same as the answer "no".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GitError {
    #[error("git did not answer within {} s", TIMEOUT.as_secs())]
    TimedOut,
    #[error("{0}")]
    Failed(Arc<str>),
}

impl From<io::Error> for GitError {
    fn from(cause: io::Error) -> Self {
        if cause.kind() == io::ErrorKind::TimedOut {
            return Self::TimedOut;
        }
        Self::Failed(format!("git cannot be run: {cause}").into())
    }
}

/// A pipe whose reads fail once the deadline has passed.
struct TimedPipe<P> {
    pipe: P,
    deadline: Instant,
}

impl<P: Read + AsFd> Read for TimedPipe<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        if poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&left))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.pipe.read(buffer)
    }
}

/// Environment variables for git.
pub type Variables = [(&'static str, OsString)];

/// A git process. Dropping it ends the process, and whatever that has started.
struct Git {
    process: Child,
    output: BufReader<TimedPipe<ChildStdout>>,
}

impl Git {
    fn start(work_tree: &Path, variables: &Variables, arguments: &[impl AsRef<OsStr>]) -> io::Result<Self> {
        let mut git = Command::new("git");
        // An agent that was started from one of git's hooks passes these on, and they name another repository.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
            git.env_remove(name);
        }
        git.envs(variables.iter().cloned());
        git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_OPTIONAL_LOCKS", "0");
        // What `git clean` prints is read, so it must not be translated.
        git.env("LC_ALL", "C");
        git.args(["-c", "core.fsmonitor=false", "-c", "log.showSignature=false"]).args(arguments);
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = git.current_dir(work_tree).process_group(0).spawn()?;
        let pipe = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { process, output: BufReader::new(TimedPipe { pipe, deadline: Instant::now() + TIMEOUT }) })
    }

    /// Waits for a git whose output has ended. The error has the first line of its complaint.
    fn finish(&mut self) -> Result<(), GitError> {
        let deadline = self.output.get_ref().deadline;
        loop {
            match self.process.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(_) => break,
                None if Instant::now() > deadline => return Err(GitError::TimedOut),
                None => std::thread::sleep(EXIT_CHECK_INTERVAL),
            }
        }
        let mut complaint = Vec::new();
        if let Some(pipe) = self.process.stderr.take() {
            TimedPipe { pipe, deadline }.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint)?;
        }
        let complaint = String::from_utf8_lossy(&complaint);
        let first_line = complaint.lines().next().unwrap_or("it gave no cause");
        Err(GitError::Failed(format!("git failed: {first_line}").into()))
    }
}

impl Drop for Git {
    fn drop(&mut self) {
        // Once the process has been reaped, its id may be another's.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            let _ = self.process.wait();
        }
    }
}

/// What a git command prints.
pub fn output_of(work_tree: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, GitError> {
    let mut git = Git::start(work_tree, &[], arguments)?;
    let mut output = Vec::new();
    git.output.read_to_end(&mut output)?;
    git.finish()?;
    Ok(output)
}

/// What a git command prints for this input. Exit code 1 with an output is an answer too, as for a merge that conflicts.
pub fn answer_to(
    work_tree: &Path,
    variables: &Variables,
    arguments: &[impl AsRef<OsStr>],
    input: Vec<u8>,
) -> Result<Vec<u8>, GitError> {
    let mut git = Git::start(work_tree, variables, arguments)?;
    if let Some(mut pipe) = git.process.stdin.take().filter(|_| !input.is_empty()) {
        // Git may print before it has read everything, so another thread writes.
        std::thread::spawn(move || pipe.write_all(&input));
    }
    let mut output = Vec::new();
    git.output.read_to_end(&mut output)?;
    match git.finish() {
        Err(GitError::Failed(_)) if !output.is_empty() && git.process.wait()?.code() == Some(1) => Ok(output),
        outcome => outcome.map(|()| output),
    }
}

pub struct Finished {
    pub output: Vec<u8>,
    /// `None` if a signal ended git.
    pub exit_code: Option<i32>,
}

/// Runs a git command with another index than the repository's. Here an exit with an error is an answer too.
pub fn run_with_index(folder: &Path, index: &Path, arguments: &[String]) -> Result<Finished, GitError> {
    let mut git = Git::start(folder, &[("GIT_INDEX_FILE", index.into())], arguments)?;
    // Git complains of each pathspec that matches nothing, which must not fill the pipe.
    let mut complaints = git.process.stderr.take().ok_or(io::Error::from(io::ErrorKind::BrokenPipe))?;
    std::thread::spawn(move || io::copy(&mut complaints, &mut io::sink()));
    let mut output = Vec::new();
    git.output.read_to_end(&mut output)?;
    if git.finish() == Err(GitError::TimedOut) {
        return Err(GitError::TimedOut);
    }
    Ok(Finished { output, exit_code: git.process.wait()?.code() })
}

/// What git has under a name.
pub enum BlobBytes {
    Read(Vec<u8>),
    /// The blob is larger than the caller asked for, and has this size.
    TooLarge(u64),
    Missing,
}

/// One `git cat-file`, for reading many blobs. It starts with the first, and ends when this is dropped.
pub struct BlobReader {
    pub work_tree: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    running: Option<Git>,
}

impl BlobReader {
    pub fn new(work_tree: PathBuf) -> Self {
        Self::with_variables(work_tree, &[])
    }

    pub fn with_variables(work_tree: PathBuf, variables: &Variables) -> Self {
        Self { work_tree, variables: variables.into(), running: None }
    }

    /// `name` is a blob's id, or `COMMIT:PATH`.
    pub fn read(&mut self, name: &[u8], max_bytes: u64) -> Result<BlobBytes, GitError> {
        if name.contains(&b'\n') {
            return Err(GitError::Failed("git cannot be asked for a name with a line break in it".into()));
        }
        // The process is kept only if its output has been read to the end.
        let mut git = match self.running.take() {
            Some(git) => git,
            None => Git::start(
                &self.work_tree,
                &self.variables,
                &["cat-file", "--batch=%(objecttype) %(objectsize)"],
            )?,
        };
        git.output.get_mut().deadline = Instant::now() + TIMEOUT;
        if let Some(input) = &mut git.process.stdin {
            // If git has ended, its complaint says more than this error would.
            let _ = input.write_all(&[name, b"\n"].concat());
        }
        let mut header = Vec::new();
        if git.output.read_until(b'\n', &mut header)? == 0 {
            git.finish()?;
            return Err(GitError::Failed("git ended without an answer".into()));
        }
        if header.ends_with(b" missing\n") {
            self.running = Some(git);
            return Ok(BlobBytes::Missing);
        }
        let size = str::from_utf8(&header).ok().and_then(|header| header.strip_prefix("blob "));
        let Some(size) = size.and_then(|size| size.trim().parse().ok()) else {
            return Ok(BlobBytes::Missing);
        };
        if size > max_bytes {
            return Ok(BlobBytes::TooLarge(size));
        }
        let mut bytes = vec![0; size as usize + 1];
        git.output.read_exact(&mut bytes)?;
        bytes.pop();
        self.running = Some(git);
        Ok(BlobBytes::Read(bytes))
    }
}
