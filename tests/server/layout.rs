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
