//! Passes a command's output on unchanged, and keeps the end of it.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    pty::{self, OpenptFlags},
    termios::{self, OptionalActions, OutputModes},
};
use tidings::wire::results::{OUTPUT_BYTES, tail};

/// With colours taken out, this still fills a result's output.
const KEPT_BYTES: usize = 64 * 1024;
/// More than a pipe holds. It bounds the reading after the command's end, if a daemon goes on writing.
const LAST_BYTES: usize = 2 * 1024 * 1024;

/// One of the command's outputs, and one of ours.
pub struct Stream {
    from: File,
    to: File,
    /// macOS drops what a terminal still holds when the command's side is closed, so that is kept open here.
    _terminal: Option<OwnedFd>,
}

impl Stream {
    /// Also gives the end that the command writes to. That is a terminal if ours is, so it keeps its colours.
    fn to(ours: BorrowedFd<'_>) -> io::Result<(Self, OwnedFd)> {
        let to = ours.try_clone_to_owned()?.into();
        if termios::isatty(ours) {
            let (from, theirs) = terminal_like(ours)?;
            return Ok((Self { from: from.into(), to, _terminal: Some(theirs.try_clone()?) }, theirs));
        }
        let (from, theirs) = io::pipe()?;
        Ok((Self { from: OwnedFd::from(from).into(), to, _terminal: None }, theirs.into()))
    }
}

fn terminal_like(ours: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let from = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&from, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&from)?;
    pty::unlockpt(&from)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&from, Vec::new())?, flags, Mode::empty())?;
    let mut settings = termios::tcgetattr(ours)?;
    // Our own terminal turns line feeds into line ends, so this one must not.
    settings.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    termios::tcsetwinsize(&theirs, termios::tcgetwinsize(ours)?)?;
    Ok((from, theirs))
}

/// The streams, and the command's stdout and stderr. Where ours are one file so are its, which keeps their order.
pub fn open() -> io::Result<(Vec<Stream>, OwnedFd, OwnedFd)> {
    let identity = |fd: BorrowedFd<'_>| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    let (out, their_out) = Stream::to(io::stdout().as_fd())?;
    if identity(io::stdout().as_fd())? == identity(io::stderr().as_fd())? {
        return Ok((vec![out], their_out.try_clone()?, their_out));
    }
    let (err, their_err) = Stream::to(io::stderr().as_fd())?;
    Ok((vec![out, err], their_out, their_err))
}

/// Copies until `ended` is closed and nothing more is waiting. It returns the end of the output, as plain text.
pub fn copy(mut streams: Vec<Stream>, ended: &io::PipeReader) -> String {
    let mut kept = VecDeque::new();
    let mut buffer = vec![0; KEPT_BYTES];
    let mut bytes_after_end = 0;
    while !streams.is_empty() && bytes_after_end < LAST_BYTES {
        let sources = streams.iter().map(|stream| stream.from.as_fd()).chain([ended.as_fd()]);
        let mut polled = Vec::from_iter(sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        if rustix::io::retry_on_intr(|| poll(&mut polled, None)).is_err() {
            break;
        }
        let mut are_ready = Vec::from_iter(polled.iter().map(|fd| !fd.revents().is_empty()));
        let has_ended = are_ready.pop() == Some(true);
        if !are_ready.contains(&true) {
            break;
        }
        let mut are_ready = are_ready.into_iter();
        streams.retain_mut(|Stream { from, to, .. }| {
            if are_ready.next() != Some(true) {
                return true;
            }
            let Ok(count @ 1..) = from.read(&mut buffer) else { return false };
            kept.extend(&buffer[..count]);
            kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            bytes_after_end += if has_ended { count } else { 0 };
            // If nobody reads ours any more, the command finds its own closed too.
            write_all(to, &buffer[..count]).is_ok()
        });
    }
    plain_end(kept.make_contiguous())
}

/// Whoever shares our output, as Node.js does, may have made it non-blocking.
fn write_all(to: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(to, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn plain_end(bytes: &[u8]) -> String {
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
    tail(&text, OUTPUT_BYTES).into()
}
