//! The limits on attached apps, just inside and just beyond.

use crate::support::{
    apps::{answer, attached, greet, hello, invocation},
    *,
};

#[tokio::test]
async fn at_most_256_apps_are_attached() {
    let server = Server::start(&[]).await;
    let mut apps = Vec::new();
    for number in 0..256 {
        apps.push(attached(&server, &format!("a{number}")).await);
    }
    assert_refused(greet(&server, hello("more")).await.1, -32602, "256 apps");
}

#[tokio::test]
async fn the_actions_of_all_apps_are_at_most_8_mib() {
    let server = Server::start(&[]).await;
    let mut apps = Vec::new();
    for number in 0..9 {
        let mut hello = hello(&format!("a{number}"));
        hello["actions"][0]["description"] = json!("x".repeat(MIB - 1024));
        let (app, welcome) = greet(&server, hello).await;
        apps.push(app);
        if number < 8 {
            welcome.unwrap();
        } else {
            assert_refused(welcome, -32602, "8 MiB in all apps");
        }
    }
}

#[tokio::test]
async fn an_actions_timeout_is_at_most_24_hours() {
    let server = Server::start(&[]).await;
    let mut hello = hello("a");
    hello["actions"][0]["timeoutMs"] = json!(25 * 3_600_000);
    let _app = greet(&server, hello).await;
    let listed = server.agent().await.ok("actions/list", json!({})).await;
    assert_eq!(listed["actions"][0]["timeoutMs"], 24 * 3_600_000);
}

#[tokio::test]
async fn progress_is_truncated_and_a_question_is_refused_beyond_16_kib() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    let mut agent = server.gateway().await;
    agent.ask("actions/invoke", invocation("a__act", json!({}))).await;
    let id = app.next().await["params"]["invocationId"].take();
    let fitting = "x".repeat(16 * 1024);
    let too_long = format!("{fitting}x");

    app.notify("actions/progress", json!({"invocationId": id, "percent": 1, "message": too_long})).await;
    assert_eq!(agent.notification("actions/progress").await["message"], fitting);
    let refused = app.call("elicitation/request", json!({"invocationId": id, "question": too_long})).await;
    assert_refused(refused, -32007, "16 KiB");
    app.ask("elicitation/request", json!({"invocationId": id, "question": fitting})).await;
    let asked = answer(&mut agent, "elicitation/request", json!({"action": "accept"})).await;
    assert_eq!(asked["question"], fitting);
}

#[tokio::test]
async fn an_app_has_at_most_10_000_unanswered_calls() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    let mut agents = Vec::new();
    for _ in 0..40 {
        let mut agent = server.agent().await;
        for number in 0..250 {
            agent.ask("actions/invoke", json!({"name": "a__act", "invocationId": number.to_string()})).await;
            app.next().await;
        }
        agents.push(agent);
    }
    let one_more = server.agent().await.call("actions/invoke", invocation("a__act", json!({}))).await;
    assert_refused(one_more, -32005, "10000 calls");
}

#[tokio::test]
async fn calls_fail_once_an_app_has_16_mib_to_read() {
    let server = Server::start(&[]).await;
    let _app = attached(&server, "a").await;
    let input = json!({"text": "x".repeat(3 * MIB)});
    // The kernel's buffers take some of the calls, so it is not known which one is the first to fail.
    let mut replies = Vec::new();
    for _ in 0..12 {
        let mut agent = server.agent().await;
        let id = agent.ask("actions/invoke", invocation("a__act", input.clone())).await;
        replies.push(Box::pin(async move { agent.reply(id).await }));
    }
    assert_refused(futures_util::future::select_all(replies).await.0, -32005, "16 MiB");
}
