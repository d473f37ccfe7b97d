//! On a disk that ignores case and Unicode normalisation, as a Mac's does, the name on the disk decides.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::{project::Project, *};

const COMPOSED: &str = "caf\u{e9}.txt";
const DECOMPOSED: &str = "cafe\u{301}.txt";

/// `tests/python/folding_disk.py`, mounted at `root` in a scratch folder.
struct FoldingDisk {
    root: PathBuf,
    home: PathBuf,
    _program: Process,
    _scratch: TempDir,
}

impl FoldingDisk {
    async fn mount() -> Self {
        let scratch = TempDir::new().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        sh(&home, "mkdir store root");
        let root = home.join("root");
        let mut python = process::command(Path::new(process::BINARY).with_file_name("../python/bin/python"));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/folding_disk.py"));
        let mut program = Process::spawn(python.arg(home.join("store")).arg(&root));
        assert_eq!(program.line().await, "mounted");
        Self { root, home, _program: program, _scratch: scratch }
    }

    /// Git has the names as the first script makes them, and the second then spells them otherwise.
    fn project(&self, files: &str, respelling: &str) -> Project {
        let project = Project::at(self.root.clone(), self.home.clone());
        project.sh(&format!("git init -qb main; {files}; git add -A; git commit -qm first; {respelling}"));
        assert_eq!(project.sh("git config core.ignoreCase"), "true\n");
        project
    }
}

impl Drop for FoldingDisk {
    fn drop(&mut self) {
        let _ = process::command("fusermount").arg("-uz").arg(&self.root).status();
    }
}

/// The kernel takes a rename onto the same file for done, so the way goes through a third name.
fn rename(old: &str, new: &str) -> String {
    format!("mv {old} between; mv between {new}")
}

fn uncommitted_files(project: &Project) -> Value {
    let status: Value = serde_json::from_str(&project.tidings(&["status", "-p", "--json"])).unwrap();
    status["history"]["uncommittedFiles"].clone()
}

#[tokio::test]
#[ignore = "needs FUSE, and the Python packages that .ci/run installs"]
async fn a_scoped_token_writes_no_guarded_file_under_another_spelling() {
    let disk = FoldingDisk::mount().await;
    sh(&disk.root, "mkdir -p .github/hooks; echo mine >.mcp.json; echo mine >.github/hooks/x; echo 1 >Notes");
    sh(&disk.home, &format!("echo '{KEY}' >key"));
    let options = ["serve", "root", "--listen", "127.0.0.1:0", "--signing-key-file", "key", "--writable"];
    let mut server = Process::spawn(process::tidings(&options).current_dir(&disk.home));
    let caller = server.listening().await.with_token(&token("a", |token| token.write(&disk.root)));
    let write = async |name: &str| {
        let route = uri(&disk.root.join(name)).replacen("file://", "/files", 1);
        http::Answer::to(caller.request(reqwest::Method::PUT, &route).body("theirs")).await.status
    };
    for name in [".mcp.j\u{17f}on", ".github/hoo\u{212a}s/x", ".MCP.json"] {
        assert_eq!(write(name).await, 403, "{name}");
    }
    // This disk also refuses to sync, as an SMB share does.
    assert!(write("notes").await < 300);
    assert_eq!(
        news::output_of(&disk.root, &disk.home, "cat .mcp.json .github/hooks/x Notes"),
        "mine\nmine\ntheirs"
    );
}

#[tokio::test]
#[ignore = "needs FUSE, git, and the Python packages that .ci/run installs"]
async fn a_file_that_git_spells_otherwise_is_still_the_tracked_file() {
    for (in_git, on_disk, respelling) in [
        (COMPOSED, DECOMPOSED, rename(COMPOSED, DECOMPOSED)),
        ("README.md", "Readme.md", rename("README.md", "Readme.md")),
        ("src/a.py", "Src/a.py", rename("src", "Src")),
    ] {
        for is_respelled_later in [false, true] {
            let disk = FoldingDisk::mount().await;
            let files = format!("mkdir src; echo committed >{in_git}; echo other >other");
            let project = disk.project(&files, if is_respelled_later { "" } else { &respelling });
            let agent = project.session("claude", "s");
            if is_respelled_later {
                project.sh(&respelling);
                assert_eq!(agent.prompt().replace('"', ""), format!("moved {in_git} to {on_disk}\n"));
            }
            assert!(!agent.is_stopped("git reset --hard"), "{on_disk}");
            assert!(!agent.is_stopped(&format!("rm {on_disk}")), "{on_disk}");
            assert_eq!(uncommitted_files(&project), 0, "{on_disk}");

            project.sh(&format!("echo my own line >>{on_disk}"));
            assert!(!agent.is_stopped("git checkout -- other"), "{on_disk}");
            for (session, command) in
                [("one", "git reset --hard".into()), ("two", format!("git checkout -- {in_git}"))]
            {
                let reason = project.session("claude", session).reason_to_stop(&command);
                assert!(
                    reason.contains(&format!("updated {on_disk} (1 uncommitted line)")),
                    "{command}: {reason}"
                );
            }
            assert_eq!(uncommitted_files(&project), 1, "{on_disk}");
        }
    }
}

#[tokio::test]
#[ignore = "needs FUSE, git, and the Python packages that .ci/run installs"]
async fn a_call_that_spells_a_name_otherwise_means_the_file_on_the_disk() {
    let disk = FoldingDisk::mount().await;
    let project = disk.project(&format!("mkdir Docs; echo one >README.md; echo one >Docs/{DECOMPOSED}"), "");
    let agent = project.session("claude", "s");
    agent.read("readme.md", None);
    assert_eq!(agent.edit("readme.md", "one", "two", ""), "");
    assert_eq!(agent.write("DOCS/new.txt", "mine"), "");
    assert_eq!(agent.prompt(), "");
    project.sh(&format!("echo my own line | tee -a README.md >>Docs/{DECOMPOSED}"));
    assert!(agent.prompt().starts_with("updated README.md (you had seen it)\n"));

    let other = project.session("claude", "other");
    assert!(other.reason_to_stop("rm readme.md").contains("README.md"));
    assert!(other.reason_to_stop(&format!("rm docs/{COMPOSED}")).contains(&format!("Docs/{DECOMPOSED}")));
    assert_eq!(project.history(&["readme.md"]), project.history(&["README.md"]));
    assert!(!project.history(&["readme.md"]).is_empty());
}

#[tokio::test]
#[ignore = "needs FUSE, and the Python packages that .ci/run installs"]
async fn a_watch_of_a_folder_under_another_spelling_hears_its_changes() {
    let disk = FoldingDisk::mount().await;
    sh(&disk.root, "mkdir Src");
    let options = ["serve", "root", "--listen", "127.0.0.1:0"];
    let mut server = Process::spawn(process::tidings(&options).current_dir(&disk.home));
    let mut agent = server.listening().await.agent().await;
    let folder = uri(&disk.root.join("src"));
    let channel = agent.create_watch(json!({"channel": "ahp-root://", "uri": folder})).await;
    agent.ok("subscribe", json!({"channel": channel})).await;
    sh(&disk.root, "echo 1 >Src/a");
    let changes = agent.notification("action").await["action"]["changes"]["items"].take();
    assert_eq!(changes, json!([{"type": "added", "uri": format!("{folder}/a")}]));
}
