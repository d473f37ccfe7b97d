//! From a word of a command to the arguments that the shell makes of it.

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use tree_sitter::Node;

/// An argument, or `None` for one that only the running shell knows.
pub type Word = Option<String>;

/// A pattern can lead through links for ever, so the names that are looked at are counted.
const MAX_NAMES_PER_WORD: usize = 20_000;
const MAX_NAMES_PER_COMMAND: usize = 100_000;

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

/// Expands the words of one command line.
#[derive(Default)]
pub struct Expander {
    names_seen: Cell<usize>,
}

impl Expander {
    /// A word's quotes are removed, and its wildcards matched against the disk.
    pub fn expand(&self, node: Node<'_>, script: &str, folder: &Path) -> Vec<Word> {
        let Some((text, pattern)) = unquote(node, script) else { return vec![None] };
        if pattern == glob::Pattern::escape(&text) {
            return vec![Some(text)];
        }
        match self.matches(&pattern, folder) {
            Some(found) if found.is_empty() => vec![Some(text)],
            Some(found) => found.into_iter().map(|path| path.into_os_string().into_string().ok()).collect(),
            None => vec![None],
        }
    }

    /// What `**/` means to zsh. Bash goes one level deep unless `globstar` is set, but whoever writes it means all.
    fn with_all_folders_below(
        &self,
        mut found: Vec<PathBuf>,
        folder: &Path,
        limit: usize,
    ) -> Option<Vec<PathBuf>> {
        let mut next = 0;
        while let Some(above) = found.get(next).cloned() {
            next += 1;
            for entry in folder.join(&above).read_dir().into_iter().flatten().flatten() {
                if self.names_seen.replace(self.names_seen.get() + 1) >= limit {
                    return None;
                }
                let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
                if !is_hidden && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    found.push(above.join(entry.file_name()));
                }
            }
        }
        Some(found)
    }

    /// `None` if there are too many names to look at.
    fn matches(&self, pattern: &str, folder: &Path) -> Option<Vec<PathBuf>> {
        let limit = MAX_NAMES_PER_COMMAND.min(self.names_seen.get() + MAX_NAMES_PER_WORD);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut found = vec![PathBuf::from(if pattern.starts_with('/') { "/" } else { "" })];
        let mut parts = pattern.split('/').filter(|part| !part.is_empty()).peekable();
        while let Some(part) = parts.next() {
            if part == "**" && parts.peek().is_some() {
                found = self.with_all_folders_below(found, folder, limit)?;
                continue;
            }
            let Ok(wanted) = glob::Pattern::new(&part.replace("**", "*")) else { return Some(Vec::new()) };
            let mut next = Vec::new();
            for above in found {
                if !part.contains(['*', '?', '[']) {
                    next.push(above.join(part));
                    continue;
                }
                for entry in folder.join(&above).read_dir().into_iter().flatten().flatten() {
                    if self.names_seen.replace(self.names_seen.get() + 1) >= limit {
                        return None;
                    }
                    if wanted.matches_path_with(entry.file_name().as_ref(), options) {
                        next.push(above.join(entry.file_name()));
                    }
                }
            }
            found = next;
        }
        let exists = |path: &Path| {
            if pattern.ends_with('/') { path.is_dir() } else { path.symlink_metadata().is_ok() }
        };
        found.retain(|path| exists(&folder.join(path)));
        found.sort_unstable();
        Some(found)
    }
}

/// A word's text, and the same as a pattern in which only its unquoted wildcards count.
fn unquote(node: Node<'_>, script: &str) -> Option<(String, String)> {
    let raw = &script[node.byte_range()];
    let mut text = String::new();
    let mut pattern = String::new();
    let mut push = |part: &str, is_quoted: bool| {
        text += part;
        pattern += &if is_quoted { glob::Pattern::escape(part) } else { part.into() };
    };
    match node.kind() {
        "concatenation" => return children(node).into_iter().map(|part| unquote(part, script)).collect(),
        "raw_string" => push(raw.strip_prefix('\'')?.strip_suffix('\'')?, true),
        "string" if children(node).iter().all(|part| part.kind() == "string_content") => {
            let mut characters = raw.strip_prefix('"')?.strip_suffix('"')?.chars().peekable();
            while let Some(character) = characters.next() {
                let escaped = characters.next_if(|next| character == '\\' && "$`\"\\".contains(*next));
                push(escaped.unwrap_or(character).encode_utf8(&mut [0; 4]), true);
            }
        }
        "word" | "number" if !raw.contains('{') => {
            let inside_home = raw.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
            if inside_home.is_some() {
                push(std::env::home_dir()?.to_str()?, true);
            }
            let mut characters = inside_home.unwrap_or(raw).chars();
            while let Some(character) = characters.next() {
                let escaped = if character == '\\' { characters.next() } else { None };
                push(escaped.unwrap_or(character).encode_utf8(&mut [0; 4]), escaped.is_some());
            }
        }
        _ => return None,
    }
    Some((text, pattern))
}
