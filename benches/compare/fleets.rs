//! Patches, presence, tenants and replicas.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::{
    RUNS,
    common::{
        Samples, cpu_time, millis,
        wire::{Wire, request, value},
    },
    fanout::round_trip,
    report::Report,
    support::{
        nats::{self, Nats},
        *,
    },
};

async fn subscribers(address: &str, count: usize, mut params: Value) -> Vec<Wire> {
    params["subscriptionId"] = json!("s");
    let mut wires = Vec::new();
    for _ in 0..count {
        let mut wire = Wire::agent(address).await;
        wire.call("resources/subscribe", params.clone()).await;
        wires.push(wire);
    }
    wires
}

/// The server's CPU time in ms and the bytes on the wire, for one changed field of 1 MB to 100 subscribers.
async fn change_one_field(patches: bool) -> [f64; 2] {
    const CHANGES: usize = 20;
    let server = Server::start(&[]).await;
    let mut value =
        Value::from_iter((0..10_000).map(|row| json!({"id": row, "state": "idle", "text": "x".repeat(64)})));
    server.put("r", "0").await;
    let mut wires = subscribers(&server.address, 100, json!({"name": "r", "patches": patches})).await;
    let mut before = [0.0; 2];
    let mut totals = [0.0; 2];
    for change in 0..=CHANGES {
        value[change * 400]["state"] = json!("busy");
        server.put("r", value.to_string()).await;
        for wire in &mut wires {
            soon("an update", wire.until("busy")).await;
        }
        totals =
            [millis(cpu_time(&server.process)), wires.iter().map(|wire| wire.received_bytes as f64).sum()];
        if change == 0 {
            before = totals;
        }
    }
    [0, 1].map(|figure| (totals[figure] - before[figure]) / CHANGES as f64)
}

pub async fn patches(report: &mut Report) {
    let mut figures = <[[Samples; 2]; 2]>::default();
    for run in 0..2 * RUNS {
        let [cpu, bytes] = change_one_field(run % 2 == 0).await;
        figures[run % 2][0].push(cpu);
        figures[run % 2][1].push(bytes / 1000.0);
    }
    for (how, [cpu, bytes]) in ["with patches", "whole"].iter().zip(&figures) {
        report.line(&format!("one field of 1 MB to 100 subscribers, {how}"), cpu, "ms of CPU");
        report.line("on the wire", bytes, "KB");
    }
}

/// 1,000 agents renew a `ttl` each second, and 100 follow them all. Meanwhile others are left to expire.
pub async fn presence(report: &mut Report) {
    const SECONDS: u32 = 10;
    const TTL: Duration = Duration::from_secs(1);
    let server = Server::start(&[]).await;
    let mut followers = JoinSet::new();
    for mut wire in subscribers(&server.address, 100, json!({"pattern": "agents/*"})).await {
        followers.spawn(async move {
            let mut heard = Vec::new();
            let mut updates = 0;
            while heard.len() < SECONDS as usize || updates < 1001 * SECONDS {
                match wire.next(|_, frame| memchr::memmem::find(frame, b"resources/removed").is_some()).await
                {
                    true => heard.push(Instant::now()),
                    false => updates += 1,
                }
            }
            (wire, heard)
        });
    }
    let started = Instant::now();
    let before = cpu_time(&server.process);
    let mut agents = JoinSet::new();
    for number in 0..1000 {
        let endpoint = server.endpoint.clone();
        agents.spawn(async move {
            for second in 0..SECONDS {
                tokio::time::sleep_until(
                    (started + Duration::from_millis(u64::from(second * 1000 + number))).into(),
                )
                .await;
                assert!(
                    endpoint
                        .put(&format!("agents/{number}?ttl=5s"), json!({"beat": second}).to_string())
                        .await
                        .status
                        < 300
                );
            }
        });
    }
    let mut due = Vec::new();
    for second in 0..SECONDS {
        tokio::time::sleep_until((started + TTL * second).into()).await;
        due.push(Instant::now() + TTL);
        server.put(&format!("agents/leaving{second}?ttl=1s"), "0").await;
    }
    agents.join_all().await;
    let cores = (cpu_time(&server.process) - before).div_duration_f64(started.elapsed());
    let heard = soon("every update", followers.join_all()).await;
    let delays =
        heard.iter().flat_map(|(_, times)| times.iter().zip(&due).map(|(came, due)| millis(*came - *due)));
    report.figure("cores", cores);
    report.line("from an expiry to a follower", &delays.collect(), "ms");
}

/// The p99 of the time from a tenant's publish to its subscriber, in ms.
async fn delay_of(tenant: &Endpoint, wire: &mut Wire) -> f64 {
    let mut delays = Vec::new();
    for _ in 0..500 {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let started = Instant::now();
        let delivery = async {
            soon("a delivery", wire.marks()).await;
            millis(started.elapsed())
        };
        delays.push(tokio::join!(tenant.put("quiet", value(200)), delivery).1);
    }
    Samples::from_iter(delays).quantile(0.99)
}

/// Takes a subject's whole share of sessions, names and bytes, and then asks for more 100 times a second.
async fn take_the_share(server: &Server) -> (Vec<SocketSession>, JoinSet<()>) {
    let greedy = server.with_token(&token("greedy", |token| token.publish("g*").follow("g*")));
    for (prefix, bytes) in [("g-large", MIB), ("g-small", 3)] {
        let mut number = 0;
        while greedy.put(&format!("{prefix}{number}"), string_of(bytes)).await.status < 300 {
            number += 1;
        }
    }
    let mut sessions = Vec::new();
    while let Ok(mut session) = greedy.dial("", &[]).await {
        session.initialize(&sessions.len().to_string()).await;
        sessions.push(session);
    }
    let mut asking = JoinSet::new();
    asking.spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(20)).await;
            assert_eq!(greedy.put("g-more", "1").await.status, 507);
            assert_eq!(greedy.dial("", &[]).await.err(), Some(429));
        }
    });
    (sessions, asking)
}

pub async fn tenants(report: &mut Report) {
    let [mut alone, mut beside] = <[Samples; 2]>::default();
    for _ in 0..RUNS {
        let server = Server::start_signed(&["--max-sessions", "10000", "--stall-timeout", "10min"]).await;
        let granted = token("quiet", |token| token.publish("quiet").follow("quiet"));
        let tenant = server.with_token(&granted);
        tenant.put("quiet", "0").await;
        let mut wire = Wire::agent(&format!("{}/?tkn={granted}", server.address)).await;
        wire.subscribe("quiet").await;
        alone.push(delay_of(&tenant, &mut wire).await);
        let (sessions, mut asking) = take_the_share(&server).await;
        beside.push(delay_of(&tenant, &mut wire).await);
        assert!(sessions.len() == 5000 && asking.try_join_next().is_none());
    }
    report.line("a tenant's p99 delay, alone", &alone, "ms");
    report.line("beside one that is at its limits", &beside, "ms");
}

/// A second Tidings plays the app, which answers as fast as an app can.
pub async fn replicas(report: &mut Report) {
    if nats::program().is_none() {
        return report.absent("nats-server");
    }
    let nats = Nats::start(&[]).await;
    let app = Server::start(&["--workers", "1"]).await;
    app.put("r", value(200)).await;
    let own = Server::start(&["--nats", &nats.url, "--attach", &format!("ws://{}/", app.address)]).await;
    let other = Server::start(&["--nats", &nats.url]).await;
    until("the app", async || other.names().await == ["tidings__r"]).await;
    let ways = [
        ("from the app", &app, "r"),
        ("through its replica", &own, "tidings__r"),
        ("through another", &other, "tidings__r"),
    ];
    let mut medians = <[Samples; 3]>::default();
    for _ in 0..RUNS {
        for ((_, server, name), medians) in ways.iter().zip(&mut medians) {
            let mut wire = Wire::agent(&server.address).await;
            let read = request("resources/read", json!({"name": name}));
            let mut times = Vec::new();
            for _ in 0..2000 {
                times.push(round_trip(&mut wire, &read).await);
            }
            medians.push(Samples::from_iter(times).median());
        }
    }
    for ((way, ..), medians) in ways.iter().zip(&medians) {
        report.line(&format!("a read {way}"), medians, "µs");
    }
}
