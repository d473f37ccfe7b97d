//! The shipped nginx.conf.

use reqwest::Method;
use rustix::process::{Resource::Nofile, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{io::AsyncReadExt, net::TcpListener};

use crate::support::{
    cluster::{Nginx, own_address},
    http::Answer,
    nats::Nats,
    *,
};

#[tokio::test]
#[ignore = "needs nginx"]
async fn it_takes_thousands_of_sessions() {
    let maximum = getrlimit(Nofile).maximum;
    setrlimit(Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let server = Server::start(&[]).await;
    let nginx = Nginx::start([&server.address; 3]).await;
    let mut sessions = Vec::new();
    for _ in 0..2000 {
        sessions.push(nginx.endpoint.agent().await);
    }
    assert_eq!(server.metric("sessions").await, 2000);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn it_logs_failures_without_their_tokens() {
    let nginx = Nginx::start([&own_address(), &own_address(), &own_address()]).await;
    for method in [Method::GET, Method::PUT, Method::POST, Method::DELETE] {
        for route in ["resources/r", "news"] {
            let request =
                nginx.endpoint.request(method.clone(), &format!("/{route}?tkn=secret")).body(string_of(MIB));
            // nginx closes a connection on which it has answered before reading the body, so none is reused.
            let request = request.header("connection", "close");
            assert!(
                request.send().await.is_ok_and(|response| response.status().is_server_error())
                    || method != Method::PUT
            );
        }
    }
    assert_eq!(nginx.endpoint.dial("?tkn=secret", &[]).await.err(), Some(502));
    nginx.process.logs(r#"GET "/" 502"#).await;
    assert!(!nginx.process.log().contains("secret"));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn it_repeats_a_read_whose_answer_is_lost_and_never_a_write() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    let requests = Counter::default();
    let counted = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            assert!(connection.read(&mut [0; 4096]).await.unwrap() > 0);
            counted.add();
        }
    });
    let nginx = Nginx::start([&silent, &own_address(), &silent]).await;
    for method in [Method::PUT, Method::POST, Method::DELETE, Method::PATCH, Method::PUT, Method::DELETE] {
        let before = requests.get();
        assert_eq!(
            Answer::to(nginx.endpoint.request(method.clone(), "/resources/r").body("1")).await.status,
            502
        );
        assert_eq!(requests.get() - before, 1, "{method}");
    }
    let before = requests.get();
    nginx.endpoint.get("/resources/r").await;
    assert!(requests.get() - before > 1);
}

#[tokio::test]
#[ignore = "needs nginx and nats-server"]
async fn reads_and_writes_go_on_through_a_rolling_restart() {
    let nats = Nats::start(&[]).await;
    let root = tempfile::tempdir().unwrap();
    let start = async |address: &str| {
        let mut serve = process::tidings(&["serve", "--listen", address, "--nats", &nats.url]);
        let mut replica = Process::spawn(serve.current_dir(&root));
        replica.listening().await;
        replica
    };
    let addresses = [(); 3].map(|()| own_address());
    let mut replicas = futures_util::future::join_all(addresses.iter().map(|address| start(address))).await;
    let nginx = Nginx::start(addresses.each_ref().map(String::as_str)).await;
    let proxy = &nginx.endpoint;
    let name = "a%2Fb%3A%2F%2F%20c";
    for (replica, address) in replicas.iter_mut().zip(&addresses) {
        replica.signal(Signal::TERM);
        replica.exit().await;
        for number in 0..4 {
            let value = string_of(100_000 + number);
            assert_eq!(proxy.put(&format!("{name}?ifRevision=0"), value.clone()).await.status, 201);
            assert_eq!(proxy.get(&format!("/resources/{name}")).await.text, value);
            assert_eq!(proxy.names().await, ["a/b:// c"]);
            assert_eq!(proxy.post(name, "1\n2\n").await.status, 204);
            assert_eq!(proxy.delete(name).await.status, 204);
        }
        *replica = start(address).await;
    }
}

#[tokio::test]
#[ignore = "needs nginx and nats-server"]
async fn a_renewed_token_keeps_its_reader_and_its_cursor() {
    let nats = Nats::start(&[]).await;
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Server::start_signed(&["--nats", &nats.url]).await);
    }
    let nginx = Nginx::start([0, 1, 2].map(|index| replicas[index].address.as_str())).await;
    let caller = |number| {
        nginx.endpoint.with_token(&token("a", |token| token.follow("*").invoke(format!("{number}"))))
    };
    assert_eq!(caller(0).news(json!({"reader": "r"})).await["fresh"], true);
    let cursor = caller(0).cursor().await;
    for number in 1..10 {
        assert_eq!(caller(number).news(json!({"reader": "r"})).await["fresh"], false);
        assert_eq!(caller(number).page_since(&cursor).await["reset"], false);
    }
    assert_eq!(Answer::to(caller(10).request(Method::DELETE, "/news/r")).await.status, 204);
    assert_eq!(caller(11).news(json!({"reader": "r"})).await["fresh"], true);
}
