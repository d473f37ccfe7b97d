//! The source keeps the order that `docs/architecture.md` states.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each Rust file at or below a path, with its code. Comments and unit tests are left out.
fn code_within(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code_within(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//"));
    vec![(path.into(), lines.collect())]
}

/// The paths in a `use` tree, such as `a::b` and `a::c` for `a::{b, c}`. The text may go on after the tree.
fn paths_in(tree: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    let mut path = String::new();
    for character in tree.chars() {
        match character {
            '{' if path.is_empty() || path.ends_with("::") => prefixes.push(path.clone()),
            _ if character.is_alphanumeric() || "_:".contains(character) => path.push(character),
            _ if prefixes.is_empty() => break,
            ',' | '}' => {
                paths.push(path);
                if character == '}' {
                    prefixes.pop();
                }
                path = prefixes.last().cloned().unwrap_or_default();
            }
            _ => {}
        }
    }
    paths.push(path);
    paths
}

#[test]
fn imports_point_down_the_code_map() {
    let page = include_str!("../../docs/architecture.md");
    let map = page.split("## Code map").nth(1).unwrap().split("\n## ").next().unwrap();
    let row = Regex::new(r"(?m)^\| `([a-z/.]+)` \|").unwrap();
    let parts = Vec::from_iter(row.captures_iter(map).map(|row| row[1].to_owned()));
    let module_of =
        |part: &str| format!("{}::", part.trim_end_matches(".rs").trim_end_matches('/').replace('/', "::"));
    let mut mapped_files = 0;
    let mut upward = Vec::new();
    for (position, part) in parts.iter().enumerate() {
        for (file, code) in code_within(&source().join(part)) {
            mapped_files += 1;
            // The command is a crate of its own, so its `crate` is not the library.
            for path in code.split("crate::").skip(1).flat_map(paths_in).filter(|_| position > 0) {
                if parts[..position].iter().any(|above| format!("{path}::").starts_with(&module_of(above))) {
                    upward.push(format!("{} uses {path}", file.display()));
                }
            }
        }
    }
    assert_eq!(upward, [] as [String; 0]);
    assert_eq!(
        mapped_files + ["lib.rs", "project/mod.rs"].len(),
        code_within(&source()).len(),
        "the map lacks a folder"
    );
}

#[test]
fn the_keeper_and_the_model_name_no_file_system_call_process_or_clock() {
    let forbidden = r"\b(fs|io|process|thread|env)::|rustix|tokio|actix|Instant|::now\(|elapsed\(|Command::|FileReader|\bPath\b";
    let forbidden = Regex::new(forbidden).unwrap();
    let work = source().join("project/work");
    let mut files = code_within(&work);
    files.retain(|(file, _)| {
        !["io", "simulation", "mod.rs"].iter().any(|part| file.starts_with(work.join(part)))
    });
    assert!(files.len() > 20);
    for (file, code) in files {
        assert_eq!(forbidden.find(&code).map(|found| found.as_str()), None, "{}", file.display());
    }
}

/// The lines of a file, but for the items and statements that are ignored or compiled only for Linux.
fn lines_that_run_everywhere(code: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut indent_of_mark = None;
    for line in code.lines() {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if text.starts_with("#[ignore") || text == r#"#[cfg(target_os = "linux")]"# {
            indent_of_mark = Some(indent);
        } else if indent_of_mark.is_none() {
            lines.push(line);
        } else if indent_of_mark == Some(indent) && text.ends_with(['}', ';']) {
            indent_of_mark = None;
        }
    }
    lines
}

/// A Mac has BSD's tools, and no `/proc`.
#[test]
fn no_test_that_runs_by_default_needs_gnu_tools_or_proc_unless_it_is_marked_as_linuxs() {
    let only_linux = Regex::new(concat!(
        r"/proc/|/dev/full|-printf|-perm /|--no-dereference|\b(mv -T|stat -|truncate -|touch (-h )?-d|date -d|readlink -",
        r"|echo -[ne]|head -[nc] ?-|ls (-A )?-I|grep -\w*P|xargs -[rd]|oflag=|(flock|setsid|sha\d+sum|md5sum|tac|shuf) )",
    ))
    .unwrap();
    let mut found = Vec::new();
    for (file, code) in code_within(&source().with_file_name("tests/server")) {
        for line in lines_that_run_everywhere(&code) {
            if only_linux.is_match(line) && !file.ends_with("layout.rs") {
                found.push(format!("{}: {line}", file.display()));
            }
        }
    }
    assert_eq!(found, [""; 0]);
}
