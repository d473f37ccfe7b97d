//! A resource fed by an outside event source, here a timer that runs only while someone follows it:
//! `cargo run --example clock -- 127.0.0.1:7480`.

use std::time::{Duration, SystemTime};

use tidings::{App, BoxError, Resource};

fn now() -> Result<u64, BoxError> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("usage: clock ADDR")?;
    let mut app = App::new("clock", "Clock");

    let clock = Resource::new("clock", || async { now() }).subscribe(|emitter| {
        let ticking = tokio::spawn(async move {
            while now().is_ok_and(|seconds| emitter.emit(&seconds).is_ok()) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Ok(move || ticking.abort())
    });
    app.resource(clock.description("Seconds since 1970, pushed every second."))?;

    let host = app.listen(address).await?;
    println!("listening on http://{}", host.local_addr());
    Ok(host.run().await?)
}
