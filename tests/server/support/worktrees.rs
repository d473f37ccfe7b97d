//! A project's linked worktrees, which lie beside it unless their names say otherwise.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Value, coding_agent::CodingAgent, news, project::Project, until};

/// `cargo test` has to pass with a git that is too old to compare worktrees, so a test that needs that asks first.
pub fn lacks_merge_tree() -> bool {
    let usage = Command::new("git").args(["merge-tree", "-h"]).output();
    let is_missing = !usage.is_ok_and(|usage| {
        String::from_utf8_lossy(&[usage.stdout, usage.stderr].concat()).contains("write-tree")
    });
    if is_missing {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped, because git is missing or older than 2.38: {test}");
    }
    is_missing
}

impl Project {
    /// Makes a worktree on a new branch, and returns its top.
    pub fn worktree(&self, name: &str) -> PathBuf {
        self.sh(&format!("git worktree add -q '../{name}'"));
        self.home.join(name)
    }

    pub fn sh_in(&self, top: &Path, script: &str) -> String {
        news::output_of(top, &self.home, script)
    }

    pub fn tidings_in(&self, top: &Path, arguments: &[&str]) -> String {
        let output = self.command(arguments).current_dir(top).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A session that has begun in another folder than the project's.
    pub fn session_in(&self, top: &Path, agent: &'static str, id: &'static str) -> CodingAgent<'_> {
        self.tidings_in(top, &["news", "-p"]);
        let mut session = self.unbegun(agent, id);
        session.cwd = top.into();
        assert_eq!(session.start("startup"), "");
        session
    }

    /// A checkout's row in its own status. It is null while the server has yet to list the checkouts.
    pub fn worktree_row(&self, top: &Path) -> Value {
        let status: Value = serde_json::from_str(&self.tidings_in(top, &["status", "-p", "--json"])).unwrap();
        let mut rows = status["worktrees"].as_array().into_iter().flatten();
        rows.find(|row| row["path"].as_str() == top.to_str()).cloned().unwrap_or_default()
    }

    /// Resolves once each of these live checkouts has been compared with each other, as they all are now.
    ///
    /// Each gets a new file that conflicts with the others'. A comparison that has it has all earlier writes too.
    pub async fn until_compared(&self, tops: &[&Path]) {
        let marker = format!("marker-{}", uuid::Uuid::new_v4());
        for (number, top) in tops.iter().enumerate() {
            self.sh_in(top, &format!("rm -f marker-*; echo {number} >{marker}"));
        }
        for top in tops {
            until("the comparison", async || {
                let row = self.worktree_row(top);
                let conflicts = row["conflicts"].as_array().into_iter().flatten();
                conflicts.filter(|conflict| conflict["path"] == marker).count() == tops.len() - 1
            })
            .await;
        }
    }

    /// The files in which one checkout conflicts with another, without the markers of `until_compared`.
    pub fn conflicts(&self, top: &Path, other: &Path) -> Vec<String> {
        let name = other.file_name().unwrap().to_str().unwrap();
        let row = self.worktree_row(top);
        let conflicts =
            row["conflicts"].as_array().unwrap().iter().filter(|conflict| conflict["with"] == name);
        let paths = conflicts.map(|conflict| conflict["path"].as_str().unwrap().to_owned());
        paths.filter(|path| !path.starts_with("marker-")).collect()
    }
}

/// Those lines of what an agent is told that are about other checkouts.
pub fn of_worktrees(told: &str) -> String {
    let is_kept = |line: &&str| line.contains("conflict with") || line.contains(" ahead, and changed ");
    told.split_inclusive('\n').filter(is_kept).collect()
}
