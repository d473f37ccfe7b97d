//! Changing files, over HTTP and AHP.

use reqwest::Method;
#[cfg(target_os = "linux")]
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{
    ahp_client::{connect, params},
    http::Answer,
    *,
};

const WRITABLE: [&str; 1] = ["--writable"];

async fn put(server: &Server, path: &str, body: &str, condition: Option<(&str, &str)>) -> (u16, String) {
    let request = server.request(Method::PUT, &server.file(path)).body(body.to_owned());
    let response = condition
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
        .send()
        .await
        .unwrap();
    (
        response.status().as_u16(),
        response.headers().get("etag").map_or("", |etag| etag.to_str().unwrap()).into(),
    )
}

/// Sends half of a body, and waits until the server has written some of it.
#[cfg(target_os = "linux")]
async fn begin_upload(server: &Server, path: &str) -> TcpStream {
    let written = || {
        std::fs::read_to_string(server.process.proc("io"))
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("wchar: ")?.parse::<usize>().ok())
            .unwrap()
    };
    let (before, mut stream) = (written(), TcpStream::connect(&server.address).await.unwrap());
    let head = format!(
        "PUT {} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n",
        server.file(path),
        2 * MIB
    );
    stream.write_all((head + &"x".repeat(MIB)).as_bytes()).await.unwrap();
    until("the upload to be under way", async || written() > before + MIB / 4).await;
    stream
}

#[tokio::test]
async fn put_and_delete_keep_their_conditions_and_show_no_temporary_file() {
    let server = Server::start(&["--writable", "--max-upload", "1MB"]).await;
    let mut mirror = server.mirror(json!({})).await;
    let (status, first) = put(&server, "d/e/f", "1", Some(("if-none-match", "*"))).await;
    assert_eq!((status, mirror.changes().await), (201, ["A d", "A d/e", "A d/e/f"].map(String::from).into()));
    assert_eq!(put(&server, "d/e/f", "2", Some(("if-none-match", "*"))).await.0, 412);
    assert_eq!(put(&server, "d/e/f", "2", Some(("if-match", &first))).await.0, 204);
    assert_eq!(put(&server, "d/e/f", "3", Some(("if-match", &first))).await.0, 412);
    assert_eq!(mirror.changes().await, ["U d/e/f"]);
    server.sh("test $(cat d/e/f) = 2; chmod 750 d/e/f; ln -s d/e/f link");
    assert_eq!(put(&server, "link", "4", None).await.0, 204);
    server.sh("test $(find d -type f -perm 750)$(cat d/e/f) = d/e/f4 -a -L link");
    for (path, body, status) in [("d", "", 409), ("d/e/f/g", "", 409), ("big", &"x".repeat(1_000_001), 413)] {
        assert_eq!(put(&server, path, body, None).await.0, status, "{path}");
    }
    for (path, etag, status) in [
        ("link", "*", 204),
        ("d", "*", 409),
        ("d/e/f", &first, 412),
        ("?recursive=true", "*", 403),
        ("d?recursive=true", "*", 204),
    ] {
        assert_eq!(
            Answer::to(server.request(Method::DELETE, &server.file(path)).header("if-match", etag))
                .await
                .status,
            status,
            "{path}"
        );
    }
    assert_eq!(Answer::to(server.request(Method::DELETE, &server.file("d"))).await.status, 404);
    server.sh("! ls -A | grep -v '^~~'");
    assert_eq!(put(&Server::start(&[]).await, "f", "", None).await.0, 403);
}

#[tokio::test]
async fn of_writers_that_race_with_one_etag_exactly_one_wins() {
    let server = Server::start(&WRITABLE).await;
    let mut etag = put(&server, "f", "x", None).await.1;
    for _ in 0..15 {
        let answers =
            futures_util::future::join_all((0..8).map(|_| put(&server, "f", "x", Some(("if-match", &etag)))))
                .await;
        let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(|(status, _)| *status == 204);
        assert!(
            won.len() == 1 && lost.iter().all(|(status, _)| *status == 412) && won[0].1 != etag,
            "{won:?} {lost:?}"
        );
        etag = won[0].1.clone();
    }
    let append = async |_| {
        server
            .agent()
            .await
            .ok(
                "resourceWrite",
                json!({"uri": server.uri("f"), "data": "y", "encoding": "utf-8", "mode": "append"}),
            )
            .await
    };
    futures_util::future::join_all((0..20).map(append)).await;
    assert_eq!(server.get(&server.file("f")).await.text.len(), 21);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cut_upload_and_kill_9_leave_the_old_content_and_no_litter() {
    let mut server = Server::start(&WRITABLE).await;
    server.sh("echo old >f");
    let is_untouched = "test \"$(ls -A; cat f)\" = 'f\nold'";
    for path in ["f", "new/g"] {
        drop(begin_upload(&server, path).await);
        let unnamed = || {
            std::fs::read_dir(server.process.proc("fd"))
                .unwrap()
                .flatten()
                .any(|fd| fd.path().read_link().is_ok_and(|file| file.starts_with(&server.root)))
        };
        until("the upload to be given up", async || !unnamed()).await;
        server.sh(is_untouched);
    }
    let _open = begin_upload(&server, "f").await;
    server.restart(&WRITABLE).await;
    server.sh(is_untouched);
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_full_disk_leaves_the_old_content_and_a_move_crosses_mounts() {
    let server = Server::start_unshared(
        &WRITABLE,
        "mkdir root/small; mount -t tmpfs -o size=128k none root/small; echo old >root/small/f; cp -r root/small root/g; mv root/g root/small/g",
    )
    .await;
    assert_eq!(put(&server, "small/f", &"x".repeat(200_000), None).await.0, 507);
    server.sh("mkdir d e; head -c 200000 /dev/zero >d/big; echo 1 >e/f");
    let (mut agent, params) = (
        server.agent().await,
        |source| json!({"source": server.uri(source), "destination": server.uri("small/g")}),
    );
    assert_refused(agent.call("resourceMove", params("d")).await, -32603, "no room");
    server.sh_unshared("test \"$(ls -A small; cat small/f small/g/f)\" = 'f\ng\nold\nold' -a -f d/big");
    agent.ok("resourceMove", params("e")).await;
    server.sh_unshared("test \"$(ls -A small; cat small/g/f)\" = 'f\ng\n1' -a ! -e e");
}

#[tokio::test]
async fn the_ahp_client_performs_each_write() {
    let server = Server::start(&WRITABLE).await;
    let (client, mut raw) = (connect(&server).await, server.agent().await);
    client.initialize("official".into(), vec!["1.0.0".into()], Vec::new()).await.unwrap();
    client.resource_request(params(json!({"uri": server.uri("d"), "write": true}))).await.unwrap();
    client.resource_mkdir(params(json!({"uri": server.uri("d/e")}))).await.unwrap();
    for (mode, position, data, content) in [
        ("truncate", 0, "abc", "abc"),
        ("append", 0, "d", "abcd"),
        ("append", 1, "-", "abc-d"),
        ("insert", 1, "+", "a+bc-d"),
        ("truncate", 2, "!", "a+!"),
    ] {
        client.resource_write(params(json!({"uri": server.uri("d/f"), "data": data, "encoding": "utf-8", "mode": mode, "position": position}))).await.unwrap();
        assert_eq!(server.get(&server.file("d/f")).await.text, content);
    }
    let etag = client.resource_resolve(params(json!({"uri": server.uri("d/f")}))).await.unwrap().etag;
    client
        .resource_write(params(
            json!({"uri": server.uri("d/f"), "data": "aGk=", "encoding": "base64", "ifMatch": etag}),
        ))
        .await
        .unwrap();
    server.sh("ln -s f d/link; mkdir -p taken/old");
    let transfer =
        |source, destination| json!({"source": server.uri(source), "destination": server.uri(destination)});
    client.resource_copy(params(transfer("d", "copy"))).await.unwrap();
    client.resource_move(params(transfer("copy", "taken"))).await.unwrap();
    server.sh("diff -r d taken; test $(readlink taken/link)$(cat taken/link) = fhi -a $(ls -A | wc -l) = 2");
    for (method, path, field, value, code) in [
        ("resourceWrite", "d/f", "createOnly", json!(true), -32010),
        ("resourceWrite", "d/f", "ifMatch", json!(etag), -32011),
        ("resourceWrite", "d/f", "position", json!(3), -32602),
        ("resourceWrite", "none/f", "position", json!(0), -32008),
        ("resourceMkdir", "d/f", "position", json!(0), -32010),
        ("resourceDelete", "d", "recursive", json!(false), -32602),
        ("resourceCopy", "taken", "failIfExists", json!(true), -32010),
        ("resourceCopy", "d/e/in", "failIfExists", json!(true), -32602),
        ("resourceMove", "", "failIfExists", json!(false), -32009),
    ] {
        let refused = raw.call(method, json!({"uri": server.uri(path), "source": server.uri("d"), "destination": server.uri(path), "data": "", "encoding": "utf-8", field: value})).await;
        assert_eq!(refused.unwrap_err()["code"], code, "{method} {path} {field}");
    }
    client.resource_delete(params(json!({"uri": server.uri("d"), "recursive": true}))).await.unwrap();
    server.sh("test $(ls -A) = taken");
}

#[tokio::test]
async fn a_file_never_takes_the_place_of_a_folder_nor_a_folder_of_a_file() {
    let server = Server::start(&WRITABLE).await;
    server.sh("mkdir src; echo work >src/a; echo n >note");
    let before = mirror::on_disk(&server.root);
    let mut agent = server.agent().await;
    for method in ["resourceCopy", "resourceMove"] {
        for (from, to) in [("note", "src"), ("src", "note")] {
            let outcome =
                agent.call(method, json!({"source": server.uri(from), "destination": server.uri(to)})).await;
            assert!(outcome.is_err() && mirror::on_disk(&server.root) == before, "{method} {from} {to}");
        }
    }
}

#[tokio::test]
async fn a_move_over_a_folder_can_be_tried_again_after_kill_9() {
    let mut server = Server::start(&WRITABLE).await;
    server.sh("mkdir new live; echo new >new/index; cd live; seq 20000 | xargs touch");
    let moving = json!({"source": server.uri("new"), "destination": server.uri("live")});
    let mut agent = server.agent().await;
    agent.ask("resourceMove", moving.clone()).await;
    until("the new content", async || server.root.join("live/index").exists()).await;
    server.restart(&WRITABLE).await;
    let _ = server.agent().await.call("resourceMove", moving).await;
    assert!(server.root.join("live/index").exists());
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_file_is_written_where_proc_is_not_mounted() {
    let server = Server::start_unshared(&WRITABLE, "mount -t tmpfs none /proc").await;
    assert_eq!(put(&server, "a", "1", None).await.0, 201);
    assert_eq!(server.get(&server.file("a")).await.text, "1");
}

#[tokio::test]
async fn a_listing_has_each_files_etag_and_mode_and_a_links_target() {
    let server = Server::start(&WRITABLE).await;
    let (_, etag) = put(&server, "a", "1", None).await;
    server.sh("ln -s a link");
    let listing = server.get(&server.file("")).await.text;
    for part in [etag.as_str(), r#""mode":"#, r#""target":"a""#] {
        assert!(listing.contains(part), "{listing} should have {part}");
    }
}

#[tokio::test]
async fn a_grant_of_the_project_reaches_no_file_from_which_an_agent_runs_code() {
    let server = Server::start_signed(&WRITABLE).await;
    let writer = server.with_token(&token("w", |token| token.write(&server.root)));
    let names =
        [".mcp.json", "opencode.json", ".opencode/plugins/a.js", ".github/hooks/a.json", "sub/.mcp.json"];
    // Some disk takes each of these for one of those, or for `.git`.
    let spellings = [".mcp.j\u{17f}on", ".github/hoo\u{212a}s/a.json", ".g\u{200c}it/config", ".git./config"];
    for path in names.into_iter().chain(spellings) {
        assert_eq!(
            Answer::to(writer.request(Method::PUT, &server.file(path)).body("{}")).await.status,
            403,
            "{path}"
        );
    }
}
