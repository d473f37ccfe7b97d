//! News: what a reader is told, and what it is spared.

use reqwest::Method;

use crate::support::{http::Answer, news::files_of, *};

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn content_decides() {
    for options in [&[][..], &["--poll", "1s"]] {
        let server = Server::with_reader(
            options,
            "echo a >a; echo b >b; mkdir d; echo c >d/c; touch empty; ln -s a link",
        )
        .await;
        let no_changes = "echo a >a; touch b; chmod +x b; echo x >d/c; echo c >d/c; touch t; rm t; mkdir e; cp a n; mv n a";
        assert_eq!(server.told_after(no_changes).await, NOTHING);
        assert_eq!(
            server.told_after("echo A >a; rm b; echo n >n; ln -sf n link").await,
            ["updated a", "deleted b", "updated link", "added n"]
        );
        assert_eq!(
            server.told_after("mv d e/d; mv empty void").await,
            ["moved d/c e/d/c", "deleted empty", "added void"]
        );
        assert_eq!(
            server.told_after("rm a; mkdir a; echo x >a/x; mkfifo pipe").await,
            ["deleted a", "added a/x"]
        );
        assert_eq!(
            server.told_after("dd if=/dev/null of=big bs=1048576 seek=17 2>/dev/null").await,
            ["added big"]
        );
        assert_eq!(server.told_after("touch -t 202001010000 big").await, ["updated big"]);
        assert_eq!(
            server.news(json!({"reader": "r"})).await,
            json!({"reader": "r", "fresh": false, "text": "", "files": [], "omitted": 0, "resources": []})
        );
    }
}

#[tokio::test]
async fn ignored_files_are_left_out_and_cost_no_kernel_watch() {
    let setup = r"printf '\357\273\277build/\r\n*.log\r\n!keep.log\r\n' >.gitignore; mkdir -p build/a/b node_modules/x venv/lib src ~/.config/git
        touch venv/pyvenv.cfg; echo '*.mine' >~/.config/git/ignore; echo s >src/s";
    let server = Server::with_reader(&[], setup).await;
    #[cfg(target_os = "linux")]
    assert_eq!(
        server.process.kernel_watches().len(),
        Server::with_reader(&[], "mkdir src").await.process.kernel_watches().len()
    );
    let noise = "echo 1 | tee build/a/o x.log keep.log a.mine node_modules/x/i.js venv/lib/p.py src/.s.swp src/s~ src/.#s .DS_Store
        mkdir -p cache/deep src/__pycache__; touch cache/deep/f cache/CACHEDIR.TAG src/__pycache__/s.pyc";
    assert_eq!(server.told_after(noise).await, ["added keep.log"]);
    assert_eq!(
        server.told_after("echo src >.gitignore").await,
        ["updated .gitignore", "added build/a/o", "added x.log"]
    );
    assert_eq!(
        server.told_after("echo 2 >src/s; echo 2 >build/a/b/p; rm ~/.config/git/ignore").await,
        ["added a.mine", "added build/a/b/p"]
    );
}

#[tokio::test]
async fn a_rule_file_that_comes_just_before_its_folder_is_watched_holds() {
    const FOLDERS: usize = 600;
    let server = Server::with_reader(&[], "true").await;
    let folder = |number: usize| server.root.join(format!("cache{number}"));
    for number in 0..FOLDERS {
        std::fs::create_dir(folder(number)).unwrap();
    }
    // The server reads the new folders' rules and then watches them, while these files go on coming.
    for number in 0..FOLDERS {
        let name = [".gitignore", "CACHEDIR.TAG"][number % 2];
        std::fs::write(folder(number).join(name), "*\n").unwrap();
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    assert_eq!(server.told_after("touch last").await, ["added last"]);
}

#[tokio::test]
async fn a_seen_file_comes_as_a_diff_unless_it_is_ignored() {
    let server =
        Server::with_reader(&["--data", "data"], "seq 9 >a; echo .env >.gitignore; echo KEY=hush1 >.env")
            .await;
    server.run("echo mine >own; echo z >0");
    let news =
        server.news(json!({"reader": "r", "seen": ["a", server.root.join(".env"), "own", "missing"]})).await;
    assert_eq!(files_of(&news), ["added 0"]);
    server.run("sed -i s/5/five/ a; echo KEY=hush2 >.env; echo y >0; rm own");
    let news = server.news(json!({"reader": "r"})).await;
    let hunk = "@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n";
    assert_eq!(files_of(&news), ["updated .env", "updated a", "deleted own", "updated 0"]);
    assert_eq!(
        news["files"][1],
        json!({"path": "a", "type": "updated", "size": 21, "diff": format!("--- a/a\n+++ b/a\n{hunk}")})
    );
    assert!(
        news["text"].as_str().unwrap().contains(&format!("updated a (you had seen it)\n{hunk}")),
        "{news}"
    );
    assert!(!news.to_string().contains("hush"));
    server.run("test -z \"$(grep -rl hush ../data)\"; mv a b");
    assert_eq!(server.told().await, ["moved a b"]);
    server.run("echo 10 >>b; rm .env");
    let news = server.news(json!({"reader": "r"})).await;
    assert_eq!(files_of(&news), ["deleted .env", "updated b"]);
    assert!(news["files"][1]["diff"].as_str().unwrap().ends_with(" 9\n+10\n"));
}

#[tokio::test]
async fn no_file_can_pass_for_the_messages_own_words() {
    let server = Server::with_reader(&[], "echo 1 >a").await;
    server.news(json!({"reader": "r", "seen": ["a"]})).await;
    std::fs::write(server.root.join("a"), "deleted x\rdeleted y\u{2028}\u{1b}[2J\n").unwrap();
    std::fs::write(server.root.join("b\ndeleted z"), "b").unwrap();
    let news = server.news(json!({"reader": "r"})).await;
    let lines = Vec::from_iter(news["text"].as_str().unwrap().lines().skip(3));
    assert_eq!(lines, ["-1", r"+deleted x\rdeleted y\u2028\u001b[2J", r#"added "b\ndeleted z""#]);
}

#[tokio::test]
async fn what_does_not_fit_is_counted_and_has_been_told() {
    let server = Server::with_reader(&[], "").await;
    server.run("mkdir gen; for n in $(seq 1200); do echo $n >gen/$n; done; echo z >z");
    let news = server.news(json!({"reader": "r", "maxBytes": 300})).await;
    assert_eq!((files_of(&news).len(), &news["omitted"]), (1000, &json!(201)));
    assert!(
        news["text"].as_str().unwrap().ends_with("added z\nand 1200 more files: 1200 in gen/\n"),
        "{}",
        news["text"]
    );
    assert_eq!(server.told().await, NOTHING);
}

#[tokio::test]
async fn what_is_filtered_out_or_peeked_at_stays_news() {
    let server = Server::with_reader(&[], "").await;
    server.run("echo 1 >a.rs; echo 2 >b.md; echo 3 >c.txt");
    server.put("build", r#"{"passing":false}"#).await;
    assert_eq!(files_of(&server.news(json!({"reader": "r", "peek": true})).await).len(), 3);
    let news = server.news(json!({"reader": "r", "include": ["*.rs"]})).await;
    assert_eq!((files_of(&news), &news["resources"]), (vec!["added a.rs".into()], &json!([])));
    let news = server.news(json!({"reader": "r", "exclude": ["*.md"]})).await;
    assert_eq!(files_of(&news), ["added c.txt"]);
    assert_eq!(news["resources"], json!([{"name": "build", "type": "added", "value": {"passing": false}}]));
    assert_eq!(server.told().await, ["added b.md"]);

    let page = server.get(&format!("/changes?since={}&include=*.rs", server.cursor().await)).await.json();
    server.run("touch d.rs e.md");
    let page =
        server.get(&format!("/changes?since={}&include=*.rs", page["cursor"].as_str().unwrap())).await.json();
    assert_eq!(page["changes"], json!([{"uri": server.uri("d.rs"), "type": "added"}]));
}

#[tokio::test]
async fn a_resource_is_news_when_its_value_differs() {
    let server = Server::with_reader(&[], "").await;
    let resources = async || server.news(json!({"reader": "r"})).await["resources"].take();
    server.put("large", string_of(500)).await;
    server.put("small", "1").await;
    assert_eq!(
        resources().await,
        json!([{"name": "large", "type": "added"}, {"name": "small", "type": "added", "value": 1}])
    );
    for value in ["2", "1"] {
        server.put("small", value).await;
    }
    server.delete("large").await;
    assert_eq!(resources().await, json!([{"name": "large", "type": "deleted"}]));
}

#[tokio::test]
async fn a_wait_ends_with_real_news_and_a_call_that_hangs_up_moves_nothing() {
    let server = Server::with_reader(&[], "echo a >a").await;
    let waiting = || server.news(json!({"reader": "r", "waitMs": 50_000}));
    tokio::select! {
        news = waiting() => panic!("{news}"),
        () = server.metric_reaches("waiting_calls", 1) => {}
    }
    server.metric_reaches("waiting_calls", 0).await;
    assert_eq!(server.told_after("echo b >b").await, ["added b"]);
    let (news, ()) = tokio::join!(waiting(), async {
        server.metric_reaches("waiting_calls", 1).await;
        server.run("touch a; echo x >a~; echo c >c");
    });
    assert_eq!(files_of(&news), ["added c"]);
    assert_eq!(server.news(json!({"reader": "r", "waitMs": 50})).await["text"], "");
}

#[tokio::test]
async fn racing_calls_of_one_reader_are_told_each_change_once() {
    let server = Server::with_reader(&[], "").await;
    for round in 0..20 {
        server.run(&format!("echo {round} >a"));
        let answers = futures_util::future::join_all((0..8).map(|_| server.told())).await;
        assert_eq!(answers.concat().len(), 1, "{answers:?}");
    }
}

#[tokio::test]
async fn bad_requests_name_their_fault_and_move_nothing() {
    let server = Server::with_reader(&[], "mkdir d").await;
    server.run("echo a >a");
    for (field, value, status, naming) in [
        ("wait", json!(1), 400, "waitMs"),
        ("waitMs", json!(50_001), 400, "50000"),
        ("maxBytes", json!(199), 400, "200"),
        ("seen", json!("a"), 400, "seen"),
        ("seen", json!(["a", "d"]), 400, "\"d\""),
        ("seen", json!(["a", "../out/x"]), 403, "../out/x"),
        ("include", json!(["a".repeat(5000)]), 400, "limit"),
        ("reader", json!(""), 400, "reader"),
    ] {
        server.ask_news(json!({"reader": "r", field: value})).await.is_refusal(status, naming);
    }
    Answer::to(server.request(Method::POST, "/news?reader=r")).await.is_refusal(400, "reader");
    assert_eq!(server.told().await, ["added a"]);
    let forget = async || Answer::to(server.request(Method::DELETE, "/news/r")).await.status;
    assert_eq!([forget().await, forget().await], [204, 404]);
    assert_eq!(server.news(json!({"reader": "r"})).await["fresh"], true);
    let made = Answer::to(server.request(Method::POST, "/news")).await.json();
    assert_eq!(server.news(json!({"reader": made["reader"]})).await["fresh"], false);
}

#[tokio::test]
async fn readers_survive_kill_9_and_hear_what_they_missed() {
    let data = ["--data", "data"];
    let mut server = Server::with_reader(&data, "echo a >a; echo b >b").await;
    // Told, and undone before anything could be committed.
    assert_eq!(server.told_after("echo A >a").await, ["updated a"]);
    server.process.signal(rustix::process::Signal::KILL);
    server.run("echo a >a; rm b; echo c >c");
    server.restart(&data).await;
    assert_eq!(server.told().await, ["updated a", "deleted b", "added c"]);

    server.news(json!({"reader": "r", "seen": ["c"]})).await;
    server.process.signal(rustix::process::Signal::TERM);
    server.process.exit().await;
    server.run("echo C >c");
    server.restart(&data).await;
    let news = server.news(json!({"reader": "r"})).await;
    assert_eq!(files_of(&news), ["updated c"]);
    assert!(news["files"][0]["diff"].as_str().unwrap().ends_with("-c\n+C\n"));
}

#[tokio::test]
async fn a_damaged_or_newer_news_file_costs_only_the_readers() {
    let data = ["--data", "data"];
    for damage in [
        "echo junk >news.redb",
        "dd if=/dev/null of=news.redb bs=1 seek=5000 2>/dev/null",
        ": >news.redb",
        "newer",
    ] {
        let mut server = Server::with_reader(&data, "echo a >a").await;
        server.put("kept", "1").await;
        server.process.signal(rustix::process::Signal::TERM);
        server.process.exit().await;
        if damage == "newer" {
            let file = redb::Database::open(server.root.join("../data/news.redb")).unwrap();
            let writing = file.begin_write().unwrap();
            writing
                .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
                .unwrap()
                .insert("format", 4)
                .unwrap();
            writing.commit().unwrap();
        } else {
            server.run(&format!("cd ../data; {damage}"));
        }
        server.restart(&data).await;
        assert_eq!(server.news(json!({"reader": "r"})).await["fresh"], true, "{damage}");
        server.process.logs("all readers start fresh").await;
        assert_eq!(server.get("/resources/kept").await.text, "1");
        server.restart(&data).await;
        assert_eq!(server.told_after("echo b >b").await, ["added b"]);
    }
}

#[tokio::test]
async fn several_roots_have_absolute_paths() {
    let server = Server::with_reader(&["out"], "").await;
    let told = server.told_after("echo a >a; echo b >~/b").await;
    assert_eq!(
        told,
        [server.root.join("a"), server.outside.join("b")].map(|path| format!("added {}", path.display()))
    );
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_panic_loses_no_news() {
    for kind in ["ledger", "reader", "tree"] {
        let server = Server::with_reader(&[], "echo a >a").await;
        server.cause(&format!("panic/{kind}/1")).await;
        server.run("rm a; echo b >b");
        let mut answer = server.ask_news(json!({"reader": "r"})).await;
        if answer.status == 503 {
            answer = server.ask_news(json!({"reader": "r"})).await;
        }
        assert_eq!(files_of(&answer.json()), ["deleted a", "added b"], "{kind}");
        server.process.logs("panicked").await;
    }
}

#[tokio::test]
async fn the_library_has_news() {
    let root = tempfile::tempdir().unwrap();
    let (host, _) = listen(app().root(root.path())).await;
    let reader = host.news(tidings::NewsRequest::fresh().seen("a")).await.unwrap().reader;
    sh(root.path(), "echo 1 >a");
    let news = host.news(tidings::NewsRequest::reader(&reader)).await.unwrap();
    assert_eq!((&*news.files[0].path, news.files[0].kind), ("a", tidings::NewsKind::Added));
    assert!(news.text.ends_with("+1\n") && host.forget_reader(&reader).await.unwrap());
}

#[tokio::test]
async fn a_file_that_could_not_be_looked_at_is_still_news_afterwards() {
    let server = Server::start_unprivileged("mkdir root/d; echo old >root/d/f; chmod -R a+rX root").await;
    server.told().await;
    let mut told = server.told_after("echo new >d/f; chmod 0 d").await;
    server.run("chmod 755 d");
    until("the news", async || {
        told.extend(server.told().await);
        told.iter().any(|line| line == "updated d/f" || line == "added d/f")
    })
    .await;
}

#[tokio::test]
async fn a_start_with_another_root_leaves_no_reader_with_wrong_news() {
    let data = ["--data", "data"];
    let mut server = Server::with_reader(&data, "echo 1 >same; echo 2 >gone").await;
    server.process.signal(rustix::process::Signal::TERM);
    server.process.exit().await;
    let mut elsewhere = process::tidings(&["serve", "out", "--listen", "127.0.0.1:0", "--data", "data"]);
    let mut elsewhere = Process::spawn(elsewhere.current_dir(server.root.parent().unwrap()));
    elsewhere.listening().await.news(json!({"reader": "other"})).await;
    drop(elsewhere);
    server.run("rm gone");
    server.restart(&data).await;
    assert_eq!(server.news(json!({"reader": "r"})).await["fresh"], true);
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_told_again() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let server = Server::with_reader(&[], "for i in $(seq 20); do seq 30000 >f$i; done").await;
    server
        .news(json!({"reader": "r", "seen": Vec::from_iter((1..=20).map(|number| format!("f{number}")))}))
        .await;
    server.run("sed -i s/^/x/ f*");
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(server.address.parse().unwrap()).await.unwrap();
    let request = "POST /news HTTP/1.1\r\nHost: localhost\r\nContent-Length: 14\r\n\r\n{\"reader\":\"r\"}";
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_exact(&mut [0; 100]).await.unwrap();
    drop(stream);
    assert_eq!(server.told().await.len(), 20);
}

#[tokio::test]
async fn the_folders_of_other_version_control_and_bare_repositories_are_no_news() {
    let bare = "mkdir -p .bare/objects .bare/refs; echo 'ref: refs/heads/main' >.bare/HEAD";
    let server = Server::with_reader(&[], &format!("mkdir .jj .hg .sl .svn; {bare}")).await;
    let script = "for folder in .jj .hg .sl .svn .bare/refs .; do echo 1 >$folder/x; done";
    assert_eq!(server.told_after(script).await, ["added x"]);
}

#[tokio::test]
async fn an_ignore_file_counts_wherever_gits_config_names_it() {
    if lacks_git() {
        return;
    }
    for setting in [
        "git config extensions.worktreeConfig true; git config --worktree core.excludesFile ~/ignore",
        "git config -f ~/included core.excludesFile ~/ignore; git config includeIf.onbranch:main.path ~/included",
    ] {
        let script = format!(
            "git init -qb main; git commit -qm first --allow-empty; echo '*.sec' >~/ignore; {setting}"
        );
        let server = Server::with_reader(&[], &script).await;
        assert_eq!(server.told_after("echo 1 >a.sec; echo 1 >b").await, ["added b"], "{setting}");
    }
}

#[tokio::test]
async fn a_value_that_is_too_large_to_quote_is_told_by_the_fields_that_changed() {
    let server = Server::with_reader(&[], "").await;
    let log = "x".repeat(600);
    let told = async |value: String| {
        server.put("build", value).await;
        server.news(json!({"reader": "r"})).await["text"].as_str().unwrap().lines().nth(1).unwrap().to_owned()
    };
    let first = format!(r#"{{"jobs":{{"lint":"ok","unit":"ok"}},"log":"{log}","old":1}}"#);
    assert_eq!(told(first).await, "added resource build");
    let second =
        format!(r#"{{"jobs":{{"lint":"bad\n","unit":"ok"}},"log":"{log}y","id":12345678901234567890123}}"#);
    assert_eq!(
        told(second).await,
        r#"updated resource build: jobs.lint is now "bad\n", log changed, id is now 12345678901234567890123, old is gone"#
    );
}
