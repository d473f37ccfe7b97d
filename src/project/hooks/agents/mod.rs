//! One adapter for each coding agent: how it is set up, what its hooks send, and how it is answered.

mod adapter;
mod calls;
mod claude;
mod claude_format;
mod codex;
mod copilot;
mod gemini;
mod invocation;
mod opencode;
mod patch;

pub use adapter::{Adapter, Parsed, Setup};
pub use claude::is_from_cursor;
pub use invocation::{Invocation, NO_DECISION, part_for_sh};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    Copilot,
    Gemini,
    Opencode,
}

impl Agent {
    pub fn adapter(self) -> &'static Adapter {
        match self {
            Self::Claude => &claude::ADAPTER,
            Self::Codex => &codex::ADAPTER,
            Self::Copilot => &copilot::ADAPTER,
            Self::Gemini => &gemini::ADAPTER,
            Self::Opencode => &opencode::ADAPTER,
        }
    }
}
