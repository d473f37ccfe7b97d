//! Asking for news, and running git.

use std::path::Path;

use reqwest::Method;

use super::{Endpoint, Server, Value, http::Answer, json, process};

/// Keeps the settings of whoever runs the tests from git and from the server.
pub fn isolate<'a>(command: &'a mut std::process::Command, home: &Path) -> &'a mut std::process::Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("GIT_") || name.starts_with("XDG_"))
    {
        command.env_remove(name);
    }
    let who = ["AUTHOR", "COMMITTER"].map(|role| {
        [(format!("GIT_{role}_NAME"), "test"), (format!("GIT_{role}_EMAIL"), "test@example.com")]
    });
    command.env("HOME", home).env("GIT_CONFIG_NOSYSTEM", "1").envs(who.into_iter().flatten())
}

/// Runs a script that may use git, and returns what it prints.
pub fn output_of(folder: &Path, home: &Path, script: &str) -> String {
    let output = isolate(&mut process::shell(script), home).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A stored news file names its root, which was another folder when a release made it.
pub fn move_stored_root(data: &Path, root: &Path) {
    let database = redb::Database::open(data.join("news.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let roots = redb::TableDefinition::<u16, &[u8]>::new("roots");
    transaction.open_table(roots).unwrap().insert(0, root.as_os_str().as_encoded_bytes()).unwrap();
    transaction.commit().unwrap();
}

/// Each file as `TYPE PATH`, or `moved FROM PATH`.
pub fn files_of(news: &Value) -> Vec<String> {
    let line = |file: &Value| {
        Vec::from_iter(["type", "from", "path"].into_iter().filter_map(|field| file[field].as_str()))
            .join(" ")
    };
    news["files"].as_array().unwrap().iter().map(line).collect()
}

impl Endpoint {
    pub async fn ask_news(&self, request: Value) -> Answer {
        Answer::to(self.request(Method::POST, "/news").json(&request)).await
    }

    pub async fn news(&self, request: Value) -> Value {
        let answer = self.ask_news(request).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json()
    }

    /// What the reader `r` is told.
    pub async fn told(&self) -> Vec<String> {
        files_of(&self.news(json!({"reader": "r"})).await)
    }
}

impl Server {
    /// Serves what the script makes, and has the reader `r`. The folder outside is its home.
    pub async fn with_reader(options: &[&str], script: &str) -> Self {
        let server = Self::start_with(options, |scratch| {
            output_of(&scratch.join("root"), &scratch.join("out"), script);
            let mut command = process::tidings(&[]);
            isolate(&mut command, &scratch.join("out"));
            command
        })
        .await;
        assert_eq!(server.news(json!({"reader": "r"})).await["fresh"], true);
        server
    }

    pub fn run(&self, script: &str) -> String {
        output_of(&self.root, &self.outside, script)
    }

    pub async fn told_after(&self, script: &str) -> Vec<String> {
        self.run(script);
        self.told().await
    }
}
