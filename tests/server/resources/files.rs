//! `--file`.

use crate::support::*;

async fn serving(before: &str, file: &str) -> Server {
    Server::start_with(&["--file", &format!("r=out/{file}")], |scratch| {
        sh(&scratch.join("out"), before);
        process::command(process::BINARY)
    })
    .await
}

#[tokio::test]
async fn every_way_of_saving_is_pushed_once() {
    let server =
        serving("mkdir v1; echo 0 >v1/c.json; ln -s v1 data; ln -s data/c.json c.json", "c.json").await;
    let mut agent = server.follower("r").await;
    let saves = [
        "echo 1 >c.json",
        "mkdir v2; echo 2 >v2/c.json; relink v2 data",
        "echo 3 >t; mv t c.json",
        "rm c.json; echo 4 >c.json",
        r"touch c.json; printf '\357\273\277 5\r\n' >c.json",
    ];
    for (script, value) in saves.into_iter().zip(1..) {
        sh(&server.outside, script);
        assert_eq!(
            (agent.read("r").await, agent.update().await),
            (Ok(json!(value)), json!(value)),
            "{script}"
        );
    }
    server.put("r", "1").await.is_refusal(409, "file");
}

#[tokio::test]
async fn while_it_is_missing_or_half_written_a_read_names_the_cause_and_nothing_is_pushed() {
    let server = serving(":", "c.json").await;
    let mut agent = server.follower("r").await;
    assert_refused(agent.read("r").await, -32005, "No such file");
    sh(&server.outside, "echo '{\"a\":' >c.json");
    assert_refused(agent.read("r").await, -32005, "line 2");
    server.process.logs("is not JSON").await;
    sh(&server.outside, "echo '1}' >>c.json");
    assert_eq!(agent.update().await, json!({"a": 1}));
    sh(&server.outside, "rm c.json; mkfifo c.json");
    assert_refused(agent.read("r").await, -32005, "not a regular file");
}

#[tokio::test]
async fn any_other_file_is_its_text() {
    let server = serving(r"printf '\357\273\277{not json\n' >notes.md", "notes.md").await;
    let mut agent = server.agent().await;
    assert_eq!(agent.read("r").await, Ok(json!("{not json\n")));
    sh(&server.outside, r"printf 'caf\351' >notes.md");
    assert_refused(agent.read("r").await, -32005, "UTF-8");
}

async fn serving_notes() -> Server {
    Server::start_with(&["--file", "n=out/n.txt"], |scratch| {
        sh(scratch, "echo old >out/n.txt");
        process::command(process::BINARY)
    })
    .await
}

#[tokio::test]
async fn a_file_that_was_missing_for_a_read_is_pushed_when_it_is_back() {
    let server = serving_notes().await;
    let mut agent = server.follower("n").await;
    server.sh("mv $OUT/n.txt $OUT/away");
    assert_refused(agent.read("n").await, -32005, "n.txt");
    server.sh("mv $OUT/away $OUT/n.txt");
    assert_eq!(agent.update().await, "old\n");
}

#[tokio::test]
async fn the_journal_names_a_file_that_has_just_been_written_emptied_or_removed() {
    let server = serving_notes().await;
    for script in ["echo new >$OUT/n.txt", ": >$OUT/n.txt", "rm $OUT/n.txt"] {
        let cursor = server.cursor().await;
        server.sh(script);
        assert_eq!(server.page_since(&cursor).await["resources"], json!(["n"]), "{script}");
    }
}

#[tokio::test]
async fn a_file_that_a_shell_empties_before_filling_it_is_pushed_once() {
    let server = serving_notes().await;
    let mut agent = server.follower("n").await;
    server.sh("(sleep .4; echo new) >$OUT/n.txt");
    assert_eq!(agent.update().await, "new\n");
    server.sh(": >$OUT/n.txt");
    assert_eq!(agent.update().await, "");
}
