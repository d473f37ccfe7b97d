//! Watches a folder in process, and keeps the number of changed files as a resource:
//! `cargo run --example change_counter -- 127.0.0.1:7480 src`.

use tidings::{App, BoxError, Resource, WatchRequest};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let (address, folder) =
        arguments.next().zip(arguments.next()).ok_or("usage: change_counter ADDR FOLDER")?;
    let host = App::new("counter", "Change counter").root(&folder).listen(address).await?;
    let counter =
        host.resource(Resource::value("changes", &0)?.description("Changes to files so far.")).await?;
    let mut watch = host.watch(WatchRequest::path(folder).recursive().exclude("**/.git")).await?;
    println!("listening on http://{}", host.local_addr());

    // The watch ends when a signal has shut the host down.
    tokio::spawn(host.clone().run());
    let mut count = 0;
    while let Some(batch) = watch.next().await {
        count += batch?.iter().filter(|change| change.is_folder() == Some(false)).count();
        counter.publish(&count)?;
    }
    host.shutdown().await;
    Ok(())
}
