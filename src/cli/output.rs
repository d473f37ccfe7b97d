//! Lines out. Names and values are other people's text, so none of it can steer the terminal.

use std::io::{ErrorKind, Write};

use serde::Serialize;

use crate::args::Remote;

/// The escape is JSON's, so a line of JSON keeps its meaning.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped + "\n"
}

/// Prints a result. When nobody reads them any more, the command is over.
pub fn line(text: &str) {
    write(&escape_controls(text));
}

/// As `escape_controls`, for a part of a line in which tabs stay as they are.
pub fn escape_controls_but_tabs(text: &str) -> String {
    Vec::from_iter(text.split('\t').map(|piece| escape_controls(piece).replace('\n', ""))).join("\t")
}

/// Prints a text of many lines, in which tabs stay as they are.
pub fn lines(text: &str) {
    write(&String::from_iter(text.split_terminator('\n').map(|line| escape_controls_but_tabs(line) + "\n")));
}

/// Prints a question, which the user answers on the same line.
pub fn ask(question: &str) {
    write(&escape_controls_but_tabs(question));
    let _ = std::io::stdout().flush();
}

/// Prints text that is escaped already.
pub fn write(text: &str) {
    match std::io::stdout().write_all(text.as_bytes()) {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            note(&format!("error: cannot write to stdout: {error}"));
            std::process::exit(1);
        }
    }
}

/// Ends a command that waits as soon as nobody reads its results any more.
pub fn exit_with_reader() {
    use rustix::event::{PollFd, PollFlags, poll};
    std::thread::spawn(|| {
        let stdout = std::io::stdout();
        // Errors and hang-ups are reported without being asked for.
        let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
        if rustix::io::retry_on_intr(|| poll(&mut polled, None)).is_ok()
            && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            std::process::exit(0);
        }
    });
}

pub fn json(value: &impl Serialize) -> serde_json::Result<()> {
    serde_json::to_string(value).map(|text| line(&text))
}

pub fn status(remote: &Remote, word: &str) {
    line(&if remote.json { format!("{word:?}") } else { word.into() });
}

pub fn note(text: &str) {
    let _ = std::io::stderr().write_all(escape_controls(text).as_bytes());
}

/// A percent-encoded path as people read it. One that is not UTF-8 stays encoded.
pub fn readable(encoded: &str) -> std::borrow::Cow<'_, str> {
    percent_encoding::percent_decode_str(encoded).decode_utf8().unwrap_or(encoded.into())
}
