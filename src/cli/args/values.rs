//! Reading an option's value, from the command line or from `TIDINGS_<OPTION>`.

use std::path::PathBuf;

use clap::{
    Arg, ArgAction,
    builder::{BoolishValueParser, PathBufValueParser, TypedValueParser},
};
use humantime::parse_duration;
use rustix::fs::{Mode, RawMode};
use tidings::Polling;

/// MCP clients start a server without a shell, so nothing else would do this.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(inside), Some(home)) if !path.exists() => home.join(inside),
        _ => path,
    }
}

pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(expand_home)
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or("write a size such as 500MB or 2GiB")
}

pub fn umask(text: &str) -> Result<Mode, &'static str> {
    match RawMode::from_str_radix(text, 8) {
        Ok(mask @ ..=0o777) => Ok(Mode::from_raw_mode(mask)),
        _ => Err("write it in octal, such as 002"),
    }
}

pub fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let pair = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    pair.map(|(name, path)| (name.into(), expand_home(path.into()))).ok_or("write it as NAME=PATH")
}

pub fn polling(text: &str) -> Result<Polling, &'static str> {
    match text {
        "auto" => Ok(Polling::Auto),
        "never" => Ok(Polling::Never),
        interval => parse_duration(interval)
            .map(Polling::Every)
            .map_err(|_| "write auto, never, or an interval such as 200ms"),
    }
}

pub fn read_environment(arg: Arg) -> Arg {
    let Some(option) = arg.get_long().or((arg.get_id() == "root").then_some("root")) else { return arg };
    let variable = format!("TIDINGS_{}", option.to_uppercase().replace('-', "_"));
    match (arg.get_action(), std::env::var(&variable)) {
        // Compose files leave what is not set empty. An empty list of excludes has a meaning, though.
        (_, Ok(empty)) if empty.is_empty() && option != "journal-exclude" => arg,
        (ArgAction::SetTrue, _) => arg.value_parser(BoolishValueParser::new()).env(variable),
        // Only here does a comma separate: on the command line it is part of a path or a glob.
        (ArgAction::Append, Ok(list)) => arg.default_values(split_list(&list)),
        _ => arg.env(variable),
    }
    .hide_env_values(true)
}

/// Splits at the commas that are not inside a glob's braces.
fn split_list(list: &str) -> Vec<String> {
    let mut depth = 0i32;
    let is_separator = |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth <= 0
    };
    list.split(is_separator).map(|item| item.trim().to_owned()).collect()
}
