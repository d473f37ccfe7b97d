//! What apps on Tesseron's own SDKs do and expect.

use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};

use crate::support::{
    apps::{answer, attached, greet, hello, invocation},
    mcp::McpSession,
    *,
};

/// As the Node SDK does, it takes a gateway only with the claim code of its manifest. The error is what was offered.
async fn accept_with_code(listener: &TcpListener, code: &str, refusal: u16) -> Result<SocketSession, String> {
    let (stream, _) = soon("a gateway", listener.accept()).await.unwrap();
    let mut offered = String::new();
    let check = |request: &Request, mut response: Response| {
        offered = request.headers()["sec-websocket-protocol"].to_str().unwrap().into();
        if offered != format!("tesseron-gateway, tesseron-bind.{code}") {
            let mut refused = ErrorResponse::new(None);
            *refused.status_mut() = refusal.try_into().unwrap();
            return Err(refused);
        }
        response.headers_mut().insert("sec-websocket-protocol", "tesseron-gateway".parse().unwrap());
        Ok(response)
    };
    tokio_tungstenite::accept_hdr_async(stream, check).await.map(SocketSession::on).map_err(|_| offered)
}

async fn attaching(listener: &TcpListener, by_url: bool) -> Server {
    let url = format!("ws://{}/", listener.local_addr().unwrap());
    let manifest = json!({"appName": "Shop", "transport": {"kind": "ws", "url": url}, "hostMintedClaim": {"code": "AB3X-7K"}});
    Server::start_with(&["--attach", if by_url { &url } else { "Shop" }], |scratch| {
        sh(
            scratch,
            &format!("mkdir -p out/.tesseron/instances; echo '{manifest}' >out/.tesseron/instances/i.json"),
        );
        let mut command = process::tidings(&[]);
        command.env("HOME", scratch.join("out"));
        command
    })
    .await
}

#[tokio::test]
async fn an_app_that_mints_its_claim_code_is_offered_it_and_hears_that_it_is_claimed() {
    for by_url in [false, true] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = attaching(&listener, by_url).await;
        let mut app = accept_with_code(&listener, "AB3X-7K", 426).await.ok().unwrap();
        app.ok("tesseron/hello", hello("shop")).await;
        assert_eq!(app.notification("tesseron/claimed").await["agentCapabilities"]["elicitation"], true);
        assert_eq!(server.names().await, ["shop__r"]);
    }
}

#[tokio::test]
async fn a_claim_code_that_was_refused_is_not_offered_again_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = attaching(&listener, false).await;
    assert!(accept_with_code(&listener, "another", 409).await.is_err());
    server.process.logs("its claim code has been used").await;
    // A restarted app has a new code, and that is the next one to be offered.
    server.sh("sed -i s/AB3X-7K/NEW1-23/ $OUT/.tesseron/instances/i.json");
    assert_eq!(accept_with_code(&listener, "NEW1-23", 409).await.err(), None);
}

#[tokio::test]
async fn a_value_that_an_app_emits_on_subscribing_reaches_each_subscriber() {
    let server = Server::start(&[]).await;
    let mut app = attached(&server, "a").await;
    let emit_at_once = async {
        let asked = answer(&mut app, "resources/subscribe", Value::Null).await;
        app.notify("resources/updated", json!({"subscriptionId": asked["subscriptionId"], "value": 1})).await;
    };
    let (mut first, ()) = tokio::join!(server.follower("a__r"), emit_at_once);
    assert_eq!(first.update().await, 1);
    assert_eq!(server.follower("a__r").await.update().await, 1);
}

#[tokio::test]
async fn each_list_of_an_app_is_one_notification_even_if_it_is_equal() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    agent.ok("resources/list", json!({})).await;
    let list = Value::from_iter((0..100).map(|number| json!({"name": format!("r{number}")})));
    let mut opening = hello("a");
    opening["resources"] = list.clone();
    let (mut app, _) = greet(&server, opening).await;
    let mut next_list = async || {
        let count = agent.notification("resources/list_changed").await["resources"].as_array().unwrap().len();
        agent.assert_quiet().await;
        count
    };
    assert_eq!(next_list().await, 100);
    app.notify("resources/list_changed", json!({"resources": list})).await;
    assert_eq!(next_list().await, 100);
    drop(app);
    assert_eq!(next_list().await, 0);
}

#[tokio::test]
async fn an_app_that_dials_again_takes_the_place_of_its_dead_link() {
    let server = Server::start(&[]).await;
    let _never_read = attached(&server, "a").await;
    let mut again = attached(&server, "a").await;
    let mut agent = server.agent().await;
    let (read, _) =
        tokio::join!(agent.read("a__r"), answer(&mut again, "resources/read", json!({"value": 2})));
    assert_eq!(read, Ok(json!(2)));
}

#[tokio::test]
async fn a_property_with_a_default_is_optional_and_input_may_have_any_type() {
    let server = Server::start(&[]).await;
    let add = json!({"type": "object", "properties": {"count": {"type": "number", "default": 1}}, "required": ["count"]});
    let mut opening = hello("a");
    opening["actions"] =
        json!([{"name": "add", "inputSchema": add}, {"name": "say", "inputSchema": {"type": "string"}}]);
    let (mut app, _) = greet(&server, opening).await;
    let mut agent = server.agent().await;
    for (name, input) in [("a__add", json!({})), ("a__say", json!("hi"))] {
        let call = agent.call("actions/invoke", invocation(name, input.clone()));
        let (outcome, asked) = tokio::join!(call, answer(&mut app, "actions/invoke", json!({"output": 1})));
        assert_eq!((outcome.is_ok(), &asked["input"]), (true, &input));
    }
    assert_eq!(
        agent.call("actions/invoke", invocation("a__add", json!({"count": "x"}))).await.unwrap_err()["code"],
        -32004
    );
    let mcp = McpSession::open(&server, "*/*").await;
    let call = mcp.tool("a__say", json!({"input": "hi"}));
    let (_, asked) = tokio::join!(call, answer(&mut app, "actions/invoke", json!({"output": 1})));
    assert_eq!(asked["input"], "hi");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn costly_patterns_in_a_hello_take_no_memory() {
    let server = Server::start(&[]).await;
    let property = |number: usize| {
        (format!("p{number}"), json!({"pattern": format!(r"^\p{{L}}{{1,{}}}$", 100 + number)}))
    };
    let action = |number: usize| {
        let properties = Value::from_iter((number * 10..number * 10 + 10).map(property));
        json!({"name": format!("a{number}"), "inputSchema": {"type": "object", "properties": properties}})
    };
    let mut opening = hello("a");
    opening["actions"] = Value::from_iter((0..10).map(action));
    let before = server.process.kibibytes("VmHWM");
    let (_app, welcome) = greet(&server, opening).await;
    welcome.unwrap();
    assert!(server.process.kibibytes("VmHWM") - before < 64 * 1024);
}

#[tokio::test]
async fn a_silent_app_holds_up_no_reader_that_may_not_follow_it() {
    let server = Server::start_signed(&["--publish-token", "p"]).await;
    let other = server.with_token(&token("other", |token| token.read(&server.root)));
    let publisher = server.with_token("p");
    other.told().await;
    publisher.told().await;
    let mut app = attached(&publisher, "a").await;
    other.told().await;
    // News gives up on a read after half a second. Had that reader waited for it, this answer would be too late.
    loop {
        let request = app.next().await;
        if request["method"] == "resources/read" {
            app.send(json!({"id": request["id"], "result": {"value": 7}})).await;
            break;
        }
    }
    assert_eq!(publisher.news(json!({"reader": "r"})).await["resources"][0]["value"], 7);
}

#[tokio::test]
async fn a_name_that_no_app_has_is_answered_with_the_names_that_were_found() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = attaching(&listener, false).await;
    server.sh("cd $OUT/.tesseron/instances; sed s/Shop/node/ i.json >../new; mv ../new i.json");
    drop(listener);
    server.process.logs(r#"those that were found are named \"node\""#).await;
}

/// The app sends its list again, which may mean that it has replaced the resource, and has this value then.
async fn renew(app: &mut SocketSession, value: u64, greets: bool) {
    app.notify("resources/list_changed", json!({"resources": hello("a")["resources"]})).await;
    answer(app, "resources/unsubscribe", Value::Null).await;
    let id = answer(app, "resources/subscribe", Value::Null).await["subscriptionId"].take();
    if greets {
        app.notify("resources/updated", json!({"subscriptionId": id, "value": value})).await;
    }
    answer(app, "resources/read", json!({"value": value})).await;
}

#[tokio::test]
async fn an_equal_list_gives_an_update_only_if_the_value_has_changed() {
    for (follows, greets) in [(false, false), (true, false), (false, true)] {
        let server = Server::start(&[]).await;
        let mut app = attached(&server, "a").await;
        let mut agent = server.agent().await;
        agent
            .ask("resources/subscribe", json!({"name": "a__r", "subscriptionId": "s", "follow": follows}))
            .await;
        let id = answer(&mut app, "resources/subscribe", Value::Null).await["subscriptionId"].take();
        if follows {
            answer(&mut app, "resources/read", json!({"value": 1})).await;
        }
        if greets {
            app.notify("resources/updated", json!({"subscriptionId": id, "value": 1})).await;
        }
        let mut next_value = async || loop {
            if let Some(value) = agent.next().await["params"].get("value") {
                break value.clone();
            }
        };
        if follows || greets {
            assert_eq!(next_value().await, 1);
        }
        renew(&mut app, 1, greets).await;
        renew(&mut app, 2, greets).await;
        assert_eq!(next_value().await, 2, "follows: {follows}, greets: {greets}");
    }
}
