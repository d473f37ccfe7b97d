//! The manual agrees with itself and with the program. `tests/python/samples.py` runs its samples.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use crate::support::process::tidings;

const CLI_PAGE: &str = include_str!("../../docs/cli.md");

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    path.read_dir().unwrap().flat_map(|entry| files_below(&entry.unwrap().path())).collect()
}

fn pages() -> Vec<PathBuf> {
    let places =
        ["README.md", "CHANGELOG.md", "docs", "clients/python/README.md", "clients/typescript/README.md"];
    let files = places.iter().flat_map(|place| files_below(&checkout().join(place)));
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

fn links(page: &Path) -> Vec<String> {
    let mut links = Vec::new();
    for event in Parser::new_ext(&fs::read_to_string(page).unwrap(), Options::ENABLE_TABLES) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event {
            links.push(dest_url.into_string());
        }
    }
    links
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let punctuation = Regex::new(r"[^\w -]").unwrap();
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in Parser::new(&fs::read_to_string(page).unwrap()) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                anchors.push(punctuation.replace_all(&heading, "").to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page).iter().filter(|link| !link.starts_with("https://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).contains(&anchor.to_owned())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = links(&checkout().join("README.md"));
    for page in pages() {
        if let Ok(name) = page.strip_prefix(checkout().join("docs")) {
            assert!(linked.contains(&format!("docs/{}", name.display())), "{name:?}");
        }
    }
}

#[test]
fn the_clients_the_manifests_and_the_changelog_have_the_servers_version() {
    let version = env!("CARGO_PKG_VERSION");
    let wanted = [
        ("clients/python/pyproject.toml", format!("version = \"{version}\"")),
        ("clients/typescript/package.json", format!("\"version\": \"{version}\"")),
        ("docker/kubernetes.yaml", format!("image: tidings:{version}")),
        ("docker/kubernetes.replicas.yaml", format!("image: tidings:{version}")),
        ("docs/ahp.md", format!("\"version\":\"{version}\"")),
        ("CHANGELOG.md", format!("## {version}")),
    ];
    let mut lacking = Vec::new();
    for (file, text) in wanted {
        if !fs::read_to_string(checkout().join(file)).unwrap().contains(&text) {
            lacking.push(format!("{file} lacks {text}"));
        }
    }
    assert!(lacking.is_empty(), "{lacking:#?}");
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn help(arguments: &[&str]) -> String {
    String::from_utf8(tidings(arguments).output().unwrap().stdout).unwrap()
}

/// The options in the first column of a section's table, such as `-r` and `--recursive`.
fn documented_options(heading: &str) -> BTreeSet<String> {
    let (_, rest) = CLI_PAGE.split_once(&format!("# {heading}\n")).expect(heading);
    let section = rest.split("\n#").next().unwrap();
    let first_column = Vec::from_iter(captures(r"(?m)^\|((?:[^|\\]|\\.)*)\|", section)).concat();
    let mut options = captures(r"`(--?[a-z][a-z-]*)", &first_column);
    if section.contains("(#options-of-the-client-commands)") {
        options.extend(documented_options("Options of the client commands"));
    }
    if section.contains("(#tidings-serve)") {
        options.extend(documented_options("`tidings serve`"));
    }
    options
}

#[test]
fn the_command_line_page_has_exactly_the_commands_and_options_of_the_help() {
    let listing = help(&["--help"]);
    let commands = captures(r"(?m)^  ([a-z]+)  ", &listing);
    assert_eq!(commands, captures(r"(?m)^### `tidings (\w+)`", CLI_PAGE));
    for command in commands {
        let text = help(&[&command, "-h"]);
        let mut options = captures(r"(?m)^  (-[a-z])\b", &text);
        options.extend(captures(r"(?m)^  (?:-[a-z],|   ) (--[a-z-]+)", &text));
        options.retain(|option| option != "-h" && option != "--help");
        assert_eq!(options, documented_options(&format!("`tidings {command}`")), "tidings {command}");
    }
}

#[test]
fn each_test_that_the_page_for_contributors_names_exists() {
    let mut tests = BTreeSet::new();
    for file in [files_below(&checkout().join("src")), files_below(&checkout().join("tests/server"))].concat()
    {
        let code = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        tests.extend(code.split("fn ").filter_map(|rest| Some(rest.split_once("()")?.0.to_owned())));
    }
    let named = captures(r"\| `([a-z_]+)` \|", include_str!("../../docs/contributing.md"));
    assert!(named.len() > 10);
    assert_eq!(Vec::from_iter(named.difference(&tests)), Vec::<&String>::new());
}
