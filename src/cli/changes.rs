//! `changes`.

use tidings::ChangesPage;

use crate::{
    Outcome,
    args::Changes,
    http::{Server, encode},
    output,
    progress::Progress,
};

pub fn changes(Changes { mut since, wait, patterns, remote }: Changes) -> Outcome {
    let server = Server::new(&remote)?;
    let mut wait_ms = wait.as_millis();
    let parameter = |name: &str, patterns: &[String]| {
        String::from_iter(patterns.iter().map(|pattern| format!("&{name}={}", encode(pattern))))
    };
    let filters = parameter("include", &patterns.include) + &parameter("exclude", &patterns.exclude);
    loop {
        let cursor = since.map(|cursor| format!("&since={}", encode(&cursor))).unwrap_or_default();
        let progress = Progress::start(&remote);
        let answer =
            server.get(&format!("/changes?waitMs={}{cursor}{filters}", std::mem::take(&mut wait_ms)))?;
        drop(progress);
        let page: ChangesPage = serde_json::from_str(&answer)?;
        if remote.json {
            output::line(&answer);
        } else {
            print(&page);
        }
        if !page.more {
            return Ok(());
        }
        since = Some(page.cursor);
    }
}

fn print(page: &ChangesPage) {
    if page.reset {
        output::line("reset    the cursor is too old or another server's, so anything may have changed");
    }
    for change in &page.changes {
        output::line(&format!(
            "{:8} {}",
            change.kind,
            output::readable(change.uri.trim_start_matches("file://"))
        ));
    }
    for name in &page.resources {
        output::line(&format!("resource {name}"));
    }
    if !page.more {
        output::line(&format!("cursor   {}", page.cursor));
    }
}
