//! `follow`.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use serde::{Serialize, de::IgnoredAny};
use serde_json::value::RawValue;
use tidings::wire::tesseron::{Empty, ListResources, Removed, ResourceList, SubscribeToResource, Updated};

use crate::{
    Outcome,
    args::{Follow, Named, Remote},
    output,
    socket::{Failure, Socket, parse, stay_connected},
};

/// One update of a pattern, with `--json`.
#[derive(Serialize)]
#[serde(untagged)]
enum PatternLine<'a> {
    Value { name: &'a str, value: &'a RawValue },
    Removed { name: &'a str, removed: bool },
}

pub fn follow(Follow { resource: Named { name, remote }, pattern }: &Follow) -> Outcome {
    let client_id = format!("tidings-follow-{}", uuid::Uuid::new_v4());
    let mut has_begun = false;
    let mut shown = BTreeSet::new();
    stay_connected(remote, |socket, started| {
        socket.initialize(&client_id)?;
        let mut subscribe = SubscribeToResource { subscription_id: "follow".into(), ..Default::default() };
        if *pattern {
            subscribe.pattern = Some(name.as_str().into());
        } else {
            // At the start an unknown name is more likely misspelt than early.
            if !has_begun && !exists(socket, name)? {
                return Err(Failure::Denied(format!("Resource not subscribable: {name} (-32003)")));
            }
            subscribe.name = Some(name.as_str().into());
            subscribe.follow = Some(true);
            subscribe.removals = Some(true);
        }
        if *pattern && has_begun {
            // Nobody tells of the names that went while the connection was down.
            let list = socket.call("resources/list", &Empty {})?;
            for gone in shown.extract_if(.., |name: &Arc<str>| !is_listed(&list, name)) {
                print_removal(&gone, remote, true)?;
            }
        }
        socket.call::<IgnoredAny>("resources/subscribe", &subscribe)?;
        *started = true;
        has_begun = true;
        print_updates(socket, remote, *pattern, &mut shown)
    })
}

/// The last known list is asked first, so that a file's resource can be followed on a replica that is cut off.
fn exists(socket: &mut Socket, name: &str) -> Result<bool, Failure> {
    for stale in [true, false] {
        if is_listed(&socket.call("resources/list", &ListResources { stale: Some(stale), once: None })?, name)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_listed(list: &ResourceList, name: &str) -> bool {
    list.resources.iter().any(|resource| *resource.name == *name)
}

fn print_removal(name: &str, remote: &Remote, is_pattern: bool) -> serde_json::Result<()> {
    match (is_pattern, remote.json) {
        (true, true) => output::json(&PatternLine::Removed { name, removed: true })?,
        (true, false) => output::line(&format!("{name}  removed")),
        (false, _) => output::note(&format!("{name} was removed; waiting for it to come back")),
    }
    Ok(())
}

/// `shown` are the names of a pattern that are there.
fn print_updates(
    socket: &mut Socket,
    remote: &Remote,
    is_pattern: bool,
    shown: &mut BTreeSet<Arc<str>>,
) -> Result<Infallible, Failure> {
    socket.listen(|method, params| {
        if method == "resources/updated" {
            let Updated { name, value, skipped, .. } = parse(params)?;
            let value = value.unwrap_or(RawValue::NULL);
            if let Some(count) = skipped {
                output::note(&format!("{count} values were skipped"));
            }
            match &name {
                Some(name) if remote.json => output::json(&PatternLine::Value { name, value })?,
                Some(name) => output::line(&format!("{name}  {value}")),
                None => output::line(value.get()),
            }
            shown.extend(name.map(Arc::from));
        } else if method == "resources/removed" {
            let Removed { name, .. } = parse(params)?;
            shown.remove(&name);
            print_removal(&name, remote, is_pattern)?;
        }
        Ok(())
    })
}
