//! Adding the hooks to an agent's settings, or taking them out, and keeping all else as it is.

use jsonc_parser::{
    ParseOptions,
    cst::{CstArray, CstObject, CstRootNode},
    json,
};
use tidings::project::hooks::agents::{Adapter, Invocation, Setup, part_for_sh};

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

/// The file's new text. Without an invocation the hooks are taken out, which may leave the text empty.
pub fn edit(text: &str, adapter: &Adapter, invocation: Option<&Invocation>) -> Outcome<String> {
    let (events, timeout) = match adapter.setup {
        Setup::Settings { events, timeout } => (events, timeout),
        Setup::OwnFile(make) => {
            let is_own = text.is_empty() || text.contains(&format!("tidings hook {}", adapter.name));
            return match invocation {
                Some(invocation) if is_own => Ok(make(invocation)),
                Some(_) => Err("it is not the file that `tidings init` writes".into()),
                None => Ok(if is_own { String::new() } else { text.into() }),
            };
        }
    };
    let root = CstRootNode::parse(text.trim_start_matches(BOM), &SYNTAX)?;
    if let Some(invocation) = invocation {
        let settings = root.object_value_or_create().ok_or("it is not a JSON object")?;
        let hooks = settings.object_value_or_create("hooks").ok_or("its \"hooks\" is not an object")?;
        for &(event, tools) in events {
            let groups = hooks
                .array_value_or_create(event)
                .ok_or_else(|| format!("its hooks for {event} are not a list"))?;
            add(&groups, adapter.name, invocation, tools, timeout);
        }
    } else if let Some(settings) = root.object_value() {
        remove(&settings, adapter.name);
    }
    Ok(String::from_iter(text.starts_with(BOM).then_some(BOM)) + &root.to_string())
}

fn objects(list: &CstArray) -> impl Iterator<Item = CstObject> + use<> {
    list.elements().into_iter().filter_map(|element| element.as_object())
}

/// Whether a command is the hook and nothing else, wherever the user may have said that the program is.
fn is_the_hook(command: &str, agent: &str) -> bool {
    let words = shlex::split(part_for_sh(command)).unwrap_or_default();
    let words = Vec::from_iter(
        words.iter().map(String::as_str).skip_while(|word| word.contains('=') || *word == "env"),
    );
    let is_ending =
        |word: &&str| matches!(*word, "--no-guard" | "2>/dev/null" | "||" | "true" | "echo" | "{}");
    match &words[..] {
        [program, "hook", name, ending @ ..] => {
            program.rsplit('/').next() == Some("tidings") && *name == agent && ending.iter().all(is_ending)
        }
        _ => false,
    }
}

/// A group's handlers, each with its command.
fn handlers(group: &CstObject) -> Vec<(CstObject, String)> {
    let mut found = Vec::new();
    for handler in group.array_value("hooks").into_iter().flat_map(|handlers| objects(&handlers)) {
        let command =
            handler.get("command").and_then(|command| command.value()?.as_string_lit()?.decoded_value().ok());
        found.push((handler, command.unwrap_or_default()));
    }
    found
}

fn add(groups: &CstArray, agent: &str, invocation: &Invocation, tools: Option<&str>, timeout: u32) {
    let standard = invocation.shell_command(agent, tools.is_some());
    let plain = format!("tidings hook {agent}");
    let mut is_present = false;
    for group in objects(groups) {
        let handlers = handlers(&group);
        for (handler, old) in handlers.iter().filter(|(_, command)| is_the_hook(command, agent)) {
            is_present = true;
            let for_sh = part_for_sh(old);
            let extends_path =
                for_sh.starts_with("PATH=\"$PATH:") || for_sh.starts_with("PATH=\"$(printenv PATH");
            let is_as_written =
                for_sh.starts_with(&plain) || (extends_path && for_sh.contains(&format!("\" {plain}")));
            // A command that the user has given a path keeps it.
            let flag = if standard.contains("--no-guard") { " --no-guard" } else { "" };
            let own = old
                .replace(" --no-guard", "")
                .replace(&format!("hook {agent}"), &format!("hook {agent}{flag}"));
            let new = if is_as_written { standard.clone() } else { own };
            if let Some(command) = handler.get("command").filter(|_| new != *old) {
                command.set_value(new.into());
            }
            // A matcher that the user's own hooks share is theirs.
            if let Some((matcher, tools)) = group.get("matcher").zip(tools).filter(|_| handlers.len() == 1) {
                matcher.set_value(tools.into());
            }
        }
    }
    if !is_present {
        let handlers = json!([{ "type": "command", "command": standard, "timeout": timeout }]);
        let matcher = tools.map(|tools| ("matcher".to_owned(), tools.into()));
        groups.append(Vec::from_iter(matcher.into_iter().chain([("hooks".to_owned(), handlers)])).into());
    }
}

/// What that leaves empty goes too.
fn remove(settings: &CstObject, agent: &str) {
    let Some(hooks) = settings.object_value("hooks") else { return };
    let mut has_emptied_an_event = false;
    for event in hooks.properties() {
        let Some(groups) = event.array_value() else { continue };
        let mut has_emptied_a_group = false;
        for group in objects(&groups) {
            let mut others = handlers(&group);
            let own = Vec::from_iter(others.extract_if(.., |(_, command)| is_the_hook(command, agent)));
            if others.is_empty() && !own.is_empty() {
                has_emptied_a_group = true;
                group.remove();
                continue;
            }
            for (handler, _) in own {
                handler.remove();
            }
        }
        if has_emptied_a_group && groups.elements().is_empty() {
            has_emptied_an_event = true;
            event.remove();
        }
    }
    if let Some(property) =
        settings.get("hooks").filter(|_| has_emptied_an_event && hooks.properties().is_empty())
    {
        property.remove();
    }
}
