//! Codex's format of patches, which Copilot and OpenCode also use.

use super::calls::Tool;
use crate::project::hooks::event::{FileUse, Replacement, Use};

fn new_hunk() -> Replacement {
    Replacement { old: String::new(), new: String::new(), is_everywhere: false }
}

pub fn patched_files(tool: &Tool<'_>, patch: &str) -> Vec<FileUse> {
    let mut files = Vec::<FileUse>::new();
    for line in patch.lines() {
        let header = line.trim().strip_prefix("*** ");
        match (header.and_then(|header| header.split_once(": ")), files.last_mut().map(|file| &mut file.how))
        {
            (Some(("Add File", path)), _) => files.push(tool.file(path, Use::Replace(Some(String::new())))),
            (Some(("Update File", path)), _) => files.push(tool.file(path, Use::Edit(vec![new_hunk()]))),
            (Some(("Delete File", path)), _) => files.push(tool.file(path, Use::Delete)),
            (Some(("Move to", path)), Some(source)) => {
                *source = Use::MoveAway;
                files.push(tool.file(path, Use::Replace(None)));
            }
            _ if line.starts_with("*** ") || matches!(header, Some("End Patch" | "End of File")) => {}
            (_, Some(Use::Replace(Some(text)))) => {
                if let Some(added) = line.strip_prefix('+') {
                    text.extend([added, "\n"]);
                }
            }
            (_, Some(Use::Edit(hunks))) if line.starts_with("@@") => hunks.push(new_hunk()),
            (_, Some(Use::Edit(hunks))) => {
                if let Some(hunk) = hunks.last_mut() {
                    add_line(hunk, line);
                }
            }
            _ => {}
        }
    }
    for file in &mut files {
        if let Use::Edit(hunks) = &mut file.how {
            hunks.retain(|hunk| hunk.old != hunk.new);
            if hunks.is_empty() {
                file.how = Use::Modify;
            }
        }
    }
    files
}

fn add_line(hunk: &mut Replacement, line: &str) {
    let (sign, text) = line.split_at_checked(1).unwrap_or_default();
    if sign != "+" {
        hunk.old.extend([text, "\n"]);
    }
    if sign != "-" {
        hunk.new.extend([text, "\n"]);
    }
}
