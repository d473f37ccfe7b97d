//! Asks each Agent Host Protocol client that connects to watch one of its own folders, and prints
//! what it reports: `cargo run --example reverse_watch -- 127.0.0.1:7480 file:///workspace`.

use tidings::{App, BoxError, Client, WatchRequest};

async fn print_changes(client: &Client, uri: String) -> Result<(), BoxError> {
    let mut watch = client.watch(WatchRequest::new(uri).recursive()).await?;
    while let Some(batch) = watch.next().await {
        for change in batch? {
            println!("{}", serde_json::to_string(&change)?);
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let (address, uri) = arguments.next().zip(arguments.next()).ok_or("usage: reverse_watch ADDR URI")?;
    let host = App::new("reverse_watch", "Reverse watch").listen(address).await?;
    println!("listening on http://{}", host.local_addr());

    let mut clients = host.clients();
    tokio::spawn(async move {
        while let Some(client) = clients.next().await {
            let uri = uri.clone();
            tokio::spawn(async move {
                if let Err(cause) = print_changes(&client, uri).await {
                    eprintln!("{:?}: {cause}", client.id());
                }
            });
        }
    });
    Ok(host.run().await?)
}
