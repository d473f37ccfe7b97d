//! The files that a shell command plainly reads or writes. What is not plain is left out.

use std::path::{Path, PathBuf};

use tree_sitter::{Node, Parser};

use super::{
    event::{Certainty, FileUse, Use},
    programs,
};

/// Deeper nesting is not looked into.
const MOST_DEPTH: usize = 200;
/// The server takes no more.
const MOST_FILES: usize = 1000;

#[derive(serde::Deserialize)]
pub struct Arguments {
    pub command: String,
}

/// An argument, or `None` for one that only the running shell knows.
pub type Word = Option<String>;

pub fn files(command: &str, folder: &Path) -> Vec<FileUse> {
    let mut shell = Shell { folder: folder.into(), is_folder_known: true, files: Vec::new() };
    shell.run(command, Context { is_conditional: false, is_shown: true, depth: 0 });
    shell.files.retain(|file| file.path.to_str().is_some());
    shell.files.truncate(MOST_FILES);
    shell.files
}

struct Shell {
    /// The best guess, if it is not known.
    folder: PathBuf,
    is_folder_known: bool,
    files: Vec<FileUse>,
}

#[derive(Clone, Copy)]
struct Context {
    is_conditional: bool,
    /// Its stdout reaches the model as it is.
    is_shown: bool,
    depth: usize,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

impl Shell {
    fn run(&mut self, script: &str, context: Context) {
        let mut parser = Parser::new();
        let tree = parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()
            .and_then(|()| parser.parse(script, None));
        if let Some(tree) = tree {
            self.statement(tree.root_node(), &[], script, context);
        }
    }

    fn in_subshell(&mut self, work: impl FnOnce(&mut Self)) {
        let outer = (self.folder.clone(), self.is_folder_known);
        work(self);
        (self.folder, self.is_folder_known) = outer;
    }

    /// `redirects` follow the node. The grammar hangs them on a whole list, but they are its last command's.
    fn statement<'a>(&mut self, node: Node<'a>, redirects: &[Node<'a>], script: &str, outer: Context) {
        let (mut context, parts) = (Context { depth: outer.depth + 1, ..outer }, children(node));
        match node.kind() {
            _ if context.depth > MOST_DEPTH => {}
            "function_definition" | "ERROR" => {}
            "redirected_statement" => {
                let all = [&field(node, "redirect"), redirects].concat();
                match node.child_by_field_name("body") {
                    Some(body) => self.statement(body, &all, script, context),
                    None => _ = self.redirect(&all, script, &mut context),
                }
                // What follows `<<END` on its line is inside that redirect.
                for heredoc in all.into_iter().filter(|redirect| redirect.kind() == "heredoc_redirect") {
                    let piped = children(heredoc).into_iter().filter(|part| part.kind() == "pipeline");
                    for next in piped.chain(field(heredoc, "right")) {
                        self.statement(next, &[], script, Context { is_conditional: true, ..context });
                    }
                }
            }
            "list" | "pipeline" | "negated_command" => {
                for (index, part) in parts.iter().enumerate() {
                    let (is_last, is_piped) = (index + 1 == parts.len(), node.kind() == "pipeline");
                    let redirects = if is_last { redirects } else { &[] };
                    let context = Context {
                        is_conditional: context.is_conditional || (node.kind() == "list" && index > 0),
                        is_shown: context.is_shown && (is_last || !is_piped),
                        ..context
                    };
                    match is_piped {
                        true => self.in_subshell(|shell| shell.statement(*part, redirects, script, context)),
                        false => self.statement(*part, redirects, script, context),
                    }
                }
            }
            "command" => self.command(node, redirects, script, context),
            kind => {
                self.redirect(redirects, script, &mut context);
                context.is_conditional |= !matches!(kind, "program" | "subshell" | "compound_statement");
                context.is_shown &= !kind.ends_with("_substitution");
                let run_parts = |shell: &mut Self| {
                    parts.iter().for_each(|part| shell.statement(*part, &[], script, context))
                };
                match kind {
                    "subshell" | "command_substitution" | "process_substitution" => {
                        self.in_subshell(run_parts)
                    }
                    "if_statement" | "case_statement" | "for_statement" | "while_statement" => {
                        let before = self.folder.clone();
                        run_parts(self);
                        self.is_folder_known &= self.folder == before;
                    }
                    _ => run_parts(self),
                }
            }
        }
    }

    /// Returns the arguments that stand among the redirects.
    fn redirect<'a>(&mut self, redirects: &[Node<'a>], script: &str, context: &mut Context) -> Vec<Node<'a>> {
        let mut arguments = Vec::new();
        for &redirect in redirects {
            arguments.extend(self.redirect(&field(redirect, "redirect"), script, context));
            let operator = redirect
                .children(&mut redirect.walk())
                .find(|part| !part.is_named())
                .map_or("", |part| part.kind());
            let destinations = field(redirect, "destination");
            let Some((destination, rest)) = destinations.split_first() else { continue };
            arguments.extend(rest);
            let how = match operator {
                ">" | ">|" | "&>" => Use::Replace(None),
                ">>" | "&>>" => Use::Edit(Vec::new()),
                _ => continue,
            };
            context.is_shown &= redirect
                .child_by_field_name("descriptor")
                .is_some_and(|number| &script[number.byte_range()] != "1");
            if let [Some(path)] = &self.expand(*destination, script)[..] {
                self.note(path.as_ref(), how, *context);
            }
        }
        arguments
    }

    fn command<'a>(&mut self, node: Node<'a>, redirects: &[Node<'a>], script: &str, mut context: Context) {
        let later = self.redirect(&[&field(node, "redirect"), redirects].concat(), script, &mut context);
        let name = node.child_by_field_name("name").and_then(|name| name.named_child(0));
        let nodes = name.into_iter().chain(field(node, "argument")).chain(later);
        let words = Vec::from_iter(nodes.flat_map(|word| self.expand(word, script)));
        let is_wrapper = |word: &&Word| {
            matches!(
                word.as_deref(),
                Some("command" | "builtin" | "exec" | "sudo" | "time" | "nohup" | "env")
            )
        };
        let Some((Some(program), arguments)) =
            words[words.iter().take_while(is_wrapper).count()..].split_first()
        else {
            return;
        };
        match (program.rsplit('/').next().unwrap_or(program), arguments) {
            ("cd" | "pushd", [Some(folder)] | [Some(_), Some(folder)]) if !folder.starts_with(['-', '+']) => {
                self.is_folder_known |= Path::new(folder).is_absolute();
                self.folder.push(folder);
            }
            ("cd" | "pushd" | "popd", _) => self.is_folder_known = false,
            ("sh" | "bash" | "zsh", [Some(flags), Some(inner), ..])
                if flags.starts_with('-') && flags.ends_with('c') =>
            {
                self.in_subshell(|shell| shell.run(inner, context));
            }
            (program, _) => {
                for (path, how) in programs::files(program, arguments, &self.folder) {
                    let how = if how == Use::Read && !context.is_shown { Use::ReadPart } else { how };
                    self.note(&path, how, context);
                }
            }
        }
    }

    fn note(&mut self, path: &Path, how: Use, context: Context) {
        let certainty = match (self.is_folder_known || path.is_absolute(), context.is_conditional) {
            (false, _) => Certainty::Guessed,
            (true, true) => Certainty::Conditional,
            (true, false) => Certainty::Sure,
        };
        self.files.push(FileUse { path: self.folder.join(path), how, certainty });
    }

    /// A word's quotes are removed, and its wildcards matched against the disk.
    fn expand(&self, node: Node<'_>, script: &str) -> Vec<Word> {
        let Some((text, pattern)) = unquote(node, script) else { return vec![None] };
        if pattern == glob::Pattern::escape(&text) {
            return vec![Some(text)];
        }
        let folder = if text.starts_with('/') {
            String::new()
        } else {
            format!("{}/", self.folder.components().as_path().display())
        };
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&(glob::Pattern::escape(&folder) + &pattern.replace("**", "*")), options);
        let found = found.into_iter().flatten().flatten().take(MOST_FILES);
        let found = Vec::from_iter(
            found.map(|path| path.strip_prefix(&folder).unwrap_or(&path).to_str().map(Into::into)),
        );
        if found.is_empty() { vec![Some(text)] } else { found }
    }
}

/// A word's text, and the same as a pattern in which only its unquoted wildcards count.
fn unquote(node: Node<'_>, script: &str) -> Option<(String, String)> {
    let (raw, mut text, mut pattern) = (&script[node.byte_range()], String::new(), String::new());
    let mut push = |part: &str, is_quoted: bool| {
        text += part;
        pattern += &if is_quoted { glob::Pattern::escape(part) } else { part.into() };
    };
    match node.kind() {
        "concatenation" => return children(node).into_iter().map(|part| unquote(part, script)).collect(),
        "raw_string" => push(raw.strip_prefix('\'')?.strip_suffix('\'')?, true),
        "string" if children(node).iter().all(|part| part.kind() == "string_content") => {
            let mut characters = raw.strip_prefix('"')?.strip_suffix('"')?.chars().peekable();
            while let Some(character) = characters.next() {
                let escaped = characters.next_if(|next| character == '\\' && "$`\"\\".contains(*next));
                push(escaped.unwrap_or(character).encode_utf8(&mut [0; 4]), true);
            }
        }
        "word" | "number" if !raw.contains('{') => {
            let inside_home = raw.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
            if inside_home.is_some() {
                push(std::env::home_dir()?.to_str()?, true);
            }
            let mut characters = inside_home.unwrap_or(raw).chars();
            while let Some(character) = characters.next() {
                let escaped = if character == '\\' { characters.next() } else { None };
                push(escaped.unwrap_or(character).encode_utf8(&mut [0; 4]), escaped.is_some());
            }
        }
        _ => return None,
    }
    Some((text, pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_command_plainly_does_counts() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("d")).unwrap();
        ["a.txt", "b.txt", ".c.txt"]
            .iter()
            .for_each(|name| std::fs::write(folder.path().join(name), "1\n2\n3\n").unwrap());
        let describe = |file: FileUse| {
            let how = format!("{:?}", file.how);
            let mark = ["", "?", "??"][file.certainty as usize];
            format!(
                "{}{mark} {}",
                how.split('(').next().unwrap(),
                file.path.strip_prefix(folder.path()).unwrap_or(&file.path).display()
            )
        };
        for (command, expected) in [
            ("cat -n a.txt 'b c' d\\ e \"f \\$g\"", "Read a.txt, Read b c, Read d e, Read f $g"),
            ("cat a.txt | head -1; head -n 2 b.txt", "ReadPart a.txt, ReadPart b.txt"),
            ("cat a.txt 2>/dev/null", "Replace /dev/null, Read a.txt"),
            ("cat a.txt >out 2>&1", "Replace out, ReadPart a.txt"),
            (
                "sed -n '1,200p' a.txt; sed -n 1,2p b.txt; sed -n '1,$p' b.txt",
                "Read a.txt, ReadPart b.txt, Read b.txt",
            ),
            ("sed -i -e s/a/b/ a.txt; sed -i.bak s/a/b/ b.txt; echo >>c", "Edit a.txt, Edit b.txt, Edit c"),
            ("echo 'x > a.txt' \"; rm b\" # > c", ""),
            ("[[ a > b ]]; echo $((1 > 2)); f() { rm a.txt; }; git rm x", ""),
            ("cat <<'EOF' > new\nrm a.txt > b\nEOF", "Replace new"),
            ("cat > new <<EOF && rm old\nx\nEOF", "Replace new, Delete? old"),
            ("cat <<EOF | tee new\nx\nEOF", "Replace? new"),
            ("echo | tee a -a; echo | sudo tee b", "Edit a, Replace b"),
            ("cd d && echo x > f; (cd e; rm g); rm h", "Replace? d/f, Delete d/e/g, Delete d/h"),
            ("cd $X; cat a.txt; rm /b $Y {c,d}", "Read?? a.txt, Delete /b"),
            ("rm -f -- *.txt '*.md' -x", "Delete a.txt, Delete b.txt, Delete *.md, Delete -x"),
            ("rm d; rm -rf d", "Delete d"),
            (
                "cp a.txt b.txt d; cp a.txt $Z; cp -n a.txt b.txt; cp -t d x",
                "Replace d/a.txt, Replace d/b.txt, Edit b.txt, Replace d/x",
            ),
            ("mv a.txt new", "MoveAway a.txt, Replace new"),
            ("bash -lc 'echo > a.txt'; : > b; > c", "Replace a.txt, Replace b, Replace c"),
            ("for n in 1; do echo; done > f; if true; then rm g; fi", "Replace f, Delete? g"),
        ] {
            assert_eq!(
                Vec::from_iter(files(command, folder.path()).into_iter().map(describe)).join(", "),
                expected,
                "{command}"
            );
        }
        assert_eq!(files(&format!("{}rm a{}", "( ".repeat(50_000), " )".repeat(50_000)), folder.path()), []);
    }
}
