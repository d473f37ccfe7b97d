//! Lines with colour, for a terminal. Elsewhere, and with `NO_COLOR`, they are plain text.

use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};
use tidings::project::history::TurnSummary;

use crate::{output, time::local_time};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const ID: Style = AnsiColor::Yellow.on_default();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const ADDED: Style = AnsiColor::Green.on_default();
pub const REMOVED: Style = AnsiColor::Red.on_default();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| AutoStream::choice(&std::io::stdout()) != ColorChoice::Never);

/// Text that is added to it cannot steer the terminal.
#[derive(Default)]
pub struct Line(String);

impl Line {
    pub fn new(style: Style, text: &str) -> Self {
        let mut line = Self::default();
        line.add(style, text);
        line
    }

    pub fn add(&mut self, style: Style, text: &str) -> &mut Self {
        let style = if *HAS_COLOUR { style } else { PLAIN };
        self.0 += &format!("{style}{}{style:#}", output::escape_controls_but_tabs(text));
        self
    }

    pub fn print(&self) {
        output::write(&format!("{}\n", self.0));
    }
}

/// As in `turn 12  14:05:10  claude-9f3c1a  "add retries"`.
pub fn turn_line(turn: &TurnSummary) -> Line {
    let mut line = Line::new(ID.bold(), &format!("turn {}", turn.id));
    line.add(FAINT, &format!("  {}", local_time(turn.at)));
    line.add(NAME, &format!("  {}", turn.session));
    if let Some(prompt) = &turn.prompt {
        line.add(STRONG, &format!("  \"{prompt}\""));
    }
    line
}
