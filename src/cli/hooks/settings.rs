//! Adding the hooks to an agent's settings, or taking them out, and keeping all else as it is.

use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstObject, CstRootNode},
    json,
};

use super::adapter::Adapter;
use crate::Outcome;

const BOM: char = '\u{feff}';

/// Comments and trailing commas, and nothing else that JSON lacks.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Guarded,
    Unguarded,
    Removed,
}

pub fn edit(text: &str, adapter: &Adapter, wanted: Wanted) -> Outcome<String> {
    let root = CstRootNode::parse(text.trim_start_matches(BOM), &SYNTAX)?;
    if wanted == Wanted::Removed {
        if let Some(settings) = root.object_value() {
            remove(&settings, adapter);
        }
    } else {
        let settings = root.object_value_or_create().ok_or("it is not a JSON object")?;
        add(
            &settings.object_value_or_create("hooks").ok_or("its \"hooks\" is not an object")?,
            adapter,
            wanted,
        )?;
    }
    Ok(String::from_iter(text.starts_with(BOM).then_some(BOM)) + &root.to_string())
}

fn objects(list: &CstArray) -> impl Iterator<Item = CstObject> + use<> {
    list.elements().into_iter().filter_map(|element| element.as_object())
}

fn invocation(adapter: &Adapter) -> String {
    format!("tidings hook {}", adapter.name)
}

/// Tidings' handlers in a group, each with its command, which the user may have given a path.
fn own_handlers(group: &CstObject, adapter: &Adapter) -> Vec<(CstObject, String)> {
    let command =
        |handler: &CstObject| handler.get("command")?.value()?.as_string_lit()?.decoded_value().ok();
    let handlers = group.array_value("hooks").into_iter().flat_map(|handlers| objects(&handlers));
    handlers
        .filter_map(|handler| {
            Some((
                handler.clone(),
                command(&handler).filter(|command| command.contains(&invocation(adapter)))?,
            ))
        })
        .collect()
}

fn add(hooks: &CstObject, adapter: &Adapter, wanted: Wanted) -> Outcome {
    let (plain, flag) = (invocation(adapter), if wanted == Wanted::Unguarded { " --no-guard" } else { "" });
    for &(event, tools) in adapter.events {
        let groups = hooks
            .array_value_or_create(event)
            .ok_or_else(|| format!("its hooks for {event} are not a list"))?;
        let present = Vec::from_iter(objects(&groups).flat_map(|group| own_handlers(&group, adapter)));
        // Only the hook before a tool guards, and Codex asks again about each one that changes.
        let with_flag = format!("{plain}{}", if tools.is_some() { flag } else { "" });
        for (handler, old) in &present {
            let new = old.replace(" --no-guard", "").replace(&plain, &with_flag);
            handler.get("command").filter(|_| new != *old).inspect(|command| command.set_value(new.into()));
        }
        if present.is_empty() {
            // Without Tidings it has to do nothing, and say nothing.
            let (command, timeout) = (format!("{with_flag} 2>/dev/null || true"), adapter.timeout);
            let handlers = json!([{ "type": "command", "command": command, "timeout": timeout }]);
            let matcher = tools.map(|tools| ("matcher".to_owned(), tools.into()));
            groups.append(Vec::from_iter(matcher.into_iter().chain([("hooks".to_owned(), handlers)])).into());
        }
    }
    Ok(())
}

/// What that leaves empty goes too.
fn remove(settings: &CstObject, adapter: &Adapter) -> Option<()> {
    let (hooks, mut has_removed) = (settings.object_value("hooks")?, false);
    for event in hooks.properties() {
        let Some(groups) = event.array_value() else { continue };
        let own = objects(&groups).map(|group| (own_handlers(&group, adapter), group));
        let own = Vec::from_iter(own.filter(|(handlers, _)| !handlers.is_empty()));
        if own.is_empty() {
            continue;
        }
        for (handlers, group) in own {
            handlers.into_iter().for_each(|(handler, _)| handler.remove());
            if group.array_value("hooks")?.elements().is_empty() {
                group.remove();
            }
        }
        if groups.elements().is_empty() {
            event.remove();
        }
        has_removed = true;
    }
    settings.get("hooks").filter(|_| has_removed && hooks.properties().is_empty()).map(|hooks| hooks.remove())
}
