//! An attached app. A second Tidings plays it, which answers as fast as an app can.

use std::time::Duration;

use crate::{
    RUNS,
    common::{
        Samples, cpu_time,
        wire::{Wire, request, value},
    },
    fanout::{receive, round_trip},
    report::Report,
    support::{Server, json, soon, until},
};

const ATTACHED: &str = "tidings__r";

/// The app, and the server that has attached it. Each has a resource `r`.
async fn pair() -> (Server, Server) {
    let app = Server::start(&["--workers", "1"]).await;
    app.put("r", value(200)).await;
    let server = Server::start(&["--workers", "1", "--attach", &format!("ws://{}/", app.address)]).await;
    server.put("r", "0").await;
    until("the app", async || server.get("/resources").await.text.contains(ATTACHED)).await;
    (app, server)
}

/// The CPU time of `server` for a million deliveries, in the second burst that is posted to `source`.
async fn burst(server: &Server, name: &str, source: &Server) -> Duration {
    let (mut wires, mut cpu) = (Vec::new(), Duration::ZERO);
    for number in 0..1000 {
        wires.push(Wire::agent(&server.address).await);
        wires[number].subscribe(name).await;
    }
    for _ in 0..2 {
        let (before, receiving) = (cpu_time(&server.process), receive(wires, 1000, false));
        source.post("r", (value(200) + "\n").repeat(1000)).await;
        wires =
            soon("every delivery", receiving.join_all()).await.into_iter().map(|(wire, _)| wire).collect();
        cpu = cpu_time(&server.process) - before;
    }
    cpu
}

async fn read(server: &Server, name: &str) -> f64 {
    let (mut wire, mut times) = (Wire::agent(&server.address).await, Vec::new());
    let request = request("resources/read", json!({"name": name}));
    for _ in 0..5000 {
        times.push(round_trip(&mut wire, &request).await);
    }
    Samples::from_iter(times).median()
}

pub async fn apps(report: &mut Report) {
    let [mut from_app, mut over_http, mut through, mut direct] = <[Samples; 4]>::default();
    for _ in 0..RUNS {
        let (app, server) = pair().await;
        direct.push(read(&app, "r").await);
        through.push(read(&server, ATTACHED).await);
        from_app.push(burst(&server, ATTACHED, &app).await.as_secs_f64());
        let (_app, server) = pair().await;
        over_http.push(burst(&server, "r", &server).await.as_secs_f64());
    }
    report.line("a delivery, in an app's burst", &from_app, "µs");
    report.line("a delivery, in a burst over HTTP", &over_http, "µs");
    report.line("a read through Tidings", &through, "µs");
    report.line("a read from the app", &direct, "µs");
    report.at_most(
        "an app's burst, as a share of one over HTTP",
        from_app.median() / over_http.median(),
        1.25,
    );
    report.at_most("a read through Tidings, in direct reads", through.median() / direct.median(), 2.5);
}
