//! `follow`.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Outcome,
    args::Named,
    output,
    resources::List,
    socket::{Failure, Socket, stay_connected},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Subscribe<'a> {
    name: &'a str,
    subscription_id: &'a str,
    follow: bool,
}

#[derive(Deserialize)]
struct Valued {
    value: Box<RawValue>,
    skipped: Option<u64>,
}

#[derive(Deserialize)]
struct ListChanged {
    #[serde(flatten)]
    list: List,
    #[serde(default)]
    ended: Vec<String>,
}

pub fn follow(Named { name, remote }: &Named) -> Outcome {
    let client_id = format!("tidings-follow-{}", uuid::Uuid::new_v4());
    let has_begun = &mut false;
    stay_connected(remote, |socket, started| -> Result<Infallible, Failure> {
        socket.initialize(&client_id)?;
        // Only a server that knows `follow` takes a name that nothing can have.
        let probe = Subscribe { name: "", subscription_id: "follow", follow: true };
        let can_follow = match socket.call::<()>("resources/subscribe", &probe) {
            Err(Failure::Refused(_)) => false,
            probed => probed.map(|()| true)?,
        };
        let subscribe = Subscribe { name, ..probe };
        if can_follow {
            // At the start an unknown name is more likely misspelt than early.
            if !*has_begun {
                socket
                    .call::<List>("resources/list", &subscribe)?
                    .resources
                    .iter()
                    .find(|resource| resource.name == *name)
                    .ok_or_else(|| Failure::Denied(format!("Resource not subscribable: {name} (-32003)")))?;
            }
            socket.call::<()>("resources/subscribe", &subscribe)?;
            (*started, *has_begun) = (true, true);
            return print_updates(socket, name);
        }
        loop {
            socket.call::<()>("resources/subscribe", &subscribe)?;
            *started = true;
            // Read after subscribing, so that no change falls between the two.
            let read = socket.send("resources/read", &subscribe)?;
            print_until_replaced(socket, name, read)?;
        }
    })
}

fn print(Valued { value, skipped }: Valued) {
    skipped.inspect(|count| output::note(&format!("{count} values were skipped")));
    output::line(value.get());
}

fn print_updates(socket: &mut Socket, name: &str) -> Result<Infallible, Failure> {
    let mut was_there = true;
    loop {
        let message = socket.receive()?;
        if message.method == "resources/updated" {
            print(message.content()?);
        } else if message.method == "resources/list_changed" {
            let is_there = message.content::<List>()?.resources.iter().any(|resource| resource.name == name);
            if std::mem::replace(&mut was_there, is_there) && !is_there {
                output::note(&format!("{name} was removed; waiting for it to come back"));
            }
        }
    }
}

/// For a 0.1 server. Returns once the subscription has ended, and there is again a resource of that name.
fn print_until_replaced(socket: &mut Socket, name: &str, read: u64) -> Result<(), Failure> {
    let (mut read, mut has_ended) = (Some(read), false);
    loop {
        let message = socket.receive()?;
        if message.method == "resources/list_changed" {
            let ListChanged { list, ended } = message.content()?;
            has_ended |= !ended.is_empty();
            if has_ended && list.resources.iter().any(|resource| resource.name == name) {
                return Ok(());
            }
            if !ended.is_empty() {
                output::note(&format!("{name} was removed; waiting for it to come back"));
            }
        } else if message.method == "resources/updated" || (read.is_some() && message.id == read) {
            // An update that overtakes the read may be newer than it, so the read is then dropped.
            read = None;
            match message.content() {
                Ok(valued) => print(valued),
                Err(failure) => {
                    output::note(&format!("cannot read {name}: {failure}; waiting for an update"))
                }
            }
        }
    }
}
