//! Going through a command line, statement by statement, with the folder that each runs in.

use std::path::{Path, PathBuf};

use tree_sitter::{Node, Parser};

use super::{
    git::{GitEffects, read_git},
    programs::{self, Effects},
    words::{Expander, Word, children},
};
use crate::{
    git::is_named_as_secret,
    project::{
        history::RestoreKind,
        hooks::event::{Certainty, FileUse, Use},
        work::{GitAction, GitCommand, git_command::Condition},
    },
};

/// Deeper nesting is not looked into.
const MAX_DEPTH: usize = 200;
/// Later git commands of one line are not followed.
const MAX_GIT_COMMANDS: usize = 100;
const MAX_FOLDERS: usize = 100;

#[derive(serde::Deserialize)]
pub struct Arguments {
    pub command: String,
}

/// What a command line plainly does.
#[derive(Default)]
pub struct CommandEffects {
    pub files: Vec<FileUse>,
    /// False only if every part of it is known to write nothing.
    pub may_write: bool,
    pub is_background: bool,
    /// Its git commands, if any of them may discard.
    pub git: Vec<GitCommand<PathBuf>>,
    /// A file with a secret's name is given to a program that writes another file.
    pub copies_secret: bool,
    /// It writes only through this command of Tidings.
    pub restore: Option<RestoreKind>,
    /// The folders in which it runs programs that may write.
    pub folders: Vec<PathBuf>,
}

pub fn read_command(command: &str, folder: &Path) -> CommandEffects {
    let place = Place { folder: folder.into(), is_known: true, is_missing: false };
    let mut shell = Shell {
        place,
        earlier_places: Vec::new(),
        expander: Expander::default(),
        has_git_written: false,
        has_restored: false,
        last_status: None,
        conditions: Vec::new(),
        effects: CommandEffects::default(),
    };
    shell.run(command, Context { is_conditional: false, is_shown: true, depth: 0 });
    shell.effects.may_write |= shell.has_git_written;
    if shell.effects.may_write {
        shell.effects.restore = None;
    }
    shell.effects.may_write |= shell.has_restored;
    if !shell.effects.files.iter().any(|file| matches!(file.how, Use::Discard(_))) {
        shell.effects.git.clear();
    }
    shell.effects.files.retain(|file| file.path.to_str().is_some());
    shell.effects
}

struct Shell {
    place: Place,
    /// Where `popd` and `cd -` lead.
    earlier_places: Vec<Place>,
    expander: Expander,
    /// A git command that the server can follow may have written. `effects.may_write` is for all other writes.
    has_git_written: bool,
    /// A command of Tidings may have put files back. That is left out of `effects.may_write` too.
    has_restored: bool,
    /// The position of the git command whose outcome is the shell's last exit status, if there is one.
    last_status: Option<usize>,
    /// What the part that is being read depends on.
    conditions: Vec<Condition>,
    effects: CommandEffects,
}

/// Where the shell is.
#[derive(Clone)]
struct Place {
    /// The best guess, if it is not known.
    folder: PathBuf,
    is_known: bool,
    /// There is no such folder, so the `cd` fails.
    is_missing: bool,
}

#[derive(Clone, Copy)]
struct Context {
    is_conditional: bool,
    /// Its stdout may reach the model.
    is_shown: bool,
    depth: usize,
}

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

fn has_operator(node: Node<'_>, operator: &str) -> bool {
    node.children(&mut node.walk()).any(|part| part.kind() == operator)
}

/// The grammar takes a line's second here-document for commands, so nothing after that line is read.
fn readable_part(script: &str) -> &str {
    let mut end = 0;
    for line in script.split_inclusive('\n') {
        end += line.len();
        if line.replace("<<<", "").matches("<<").count() > 1 {
            break;
        }
    }
    &script[..end]
}

/// The text of `cat <<END`, if the shell passes it on as it is.
fn heredoc_text(redirects: &[Node<'_>], script: &str) -> Option<String> {
    let heredoc = redirects.iter().find(|redirect| redirect.kind() == "heredoc_redirect")?;
    let part = |kind| {
        children(*heredoc).into_iter().find(|part| part.kind() == kind).map(|part| &script[part.byte_range()])
    };
    let body = part("heredoc_body")?;
    (part("heredoc_start")?.contains(['\'', '"', '\\']) || !body.contains(['$', '`', '\\']))
        .then(|| body.into())
}

impl Shell {
    fn run(&mut self, whole_script: &str, context: Context) {
        let script = readable_part(whole_script);
        let mut parser = Parser::new();
        let tree = parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()
            .and_then(|()| parser.parse(script, None));
        self.effects.may_write |= script.len() < whole_script.len()
            || tree.as_ref().is_none_or(|tree| tree.root_node().has_error());
        if let Some(tree) = tree {
            self.statement(tree.root_node(), &[], script, context);
        }
    }

    fn in_subshell(&mut self, work: impl FnOnce(&mut Self)) {
        let outer = self.place.clone();
        work(self);
        self.place = outer;
    }

    fn expand(&self, node: Node<'_>, script: &str) -> Vec<Word> {
        self.expander.expand(node, script, &self.place.folder)
    }

    /// `redirects` follow the node. The grammar hangs them on a whole list, but they are its last command's.
    fn statement<'a>(&mut self, node: Node<'a>, redirects: &[Node<'a>], script: &str, outer: Context) {
        let context = Context { depth: outer.depth + 1, ..outer };
        match node.kind() {
            _ if context.depth > MAX_DEPTH => self.effects.may_write = true,
            "function_definition" | "ERROR" => self.effects.may_write = true,
            "redirected_statement" => self.redirected(node, redirects, script, context),
            "list" | "pipeline" | "negated_command" => self.list(node, redirects, script, context),
            "command" => self.command(node, redirects, script, context),
            _ => self.compound(node, redirects, script, context),
        }
    }

    fn redirected<'a>(&mut self, node: Node<'a>, outer: &[Node<'a>], script: &str, mut context: Context) {
        let redirects = [&field(node, "redirect"), outer].concat();
        match node.child_by_field_name("body") {
            Some(body) => self.statement(body, &redirects, script, context),
            None => {
                self.redirect(&redirects, script, &mut context);
            }
        }
        // What follows `<<END` on its line is inside that redirect.
        for heredoc in redirects.into_iter().filter(|redirect| redirect.kind() == "heredoc_redirect") {
            let piped = children(heredoc).into_iter().filter(|part| part.kind() == "pipeline");
            for next in piped.chain(field(heredoc, "right")) {
                self.statement(next, &[], script, Context { is_conditional: true, ..context });
            }
        }
    }

    fn list<'a>(&mut self, node: Node<'a>, redirects: &[Node<'a>], script: &str, context: Context) {
        let parts = children(node);
        let is_piped = node.kind() == "pipeline";
        for (index, part) in parts.iter().enumerate() {
            let redirects = if index + 1 == parts.len() { redirects } else { &[] };
            if is_piped {
                self.in_subshell(|shell| shell.statement(*part, redirects, script, context));
            } else if index == 0 {
                self.statement(*part, redirects, script, context);
            } else {
                let context = Context { is_conditional: true, ..context };
                self.after_operator(has_operator(node, "&&"), |shell| {
                    shell.statement(*part, redirects, script, context)
                });
            }
        }
        if node.kind() != "list" {
            self.last_status = None;
        }
        // After `cd missing || exit`, there is no saying where the shell is.
        if self.place.is_missing && has_operator(node, "||") {
            self.place = Place { is_known: false, is_missing: false, ..self.place.clone() };
        }
    }

    /// Reads what follows `&&` or `||`, which runs or not by the last exit status.
    fn after_operator(&mut self, needs_success: bool, read: impl FnOnce(&mut Self)) {
        let Some(command) = self.last_status else { return read(self) };
        self.conditions.push(Condition { command, needs_success });
        read(self);
        // A part that does not run passes the status on, so one that is no git command needs a stand-in.
        if self.last_status.is_none() {
            self.last_status = self.note_git_command(self.place.folder.clone(), Vec::new());
        }
        self.conditions.pop();
    }

    fn compound<'a>(&mut self, node: Node<'a>, redirects: &[Node<'a>], script: &str, mut context: Context) {
        let kind = node.kind();
        self.redirect(redirects, script, &mut context);
        self.effects.is_background |= has_operator(node, "&");
        context.is_conditional |= kind.ends_with("_statement") && kind != "compound_statement";
        for value in field(node, "value").into_iter().filter(|_| kind == "for_statement") {
            let mentions = programs::mentions(&self.expand(value, script));
            self.note_all(Effects::reading(mentions), context);
        }
        let before = self.place.clone();
        for part in children(node) {
            let place = self.place.clone();
            self.statement(part, &[], script, context);
            // What depended on the `cd` has not run, and the next statement runs where the shell was.
            if self.place.is_missing && !place.is_missing {
                self.place = place;
            }
        }
        self.last_status = None;
        match kind {
            "subshell" | "command_substitution" | "process_substitution" => self.place = before,
            "if_statement" | "case_statement" | "for_statement" | "while_statement" => {
                self.place.is_known &= self.place.folder == before.folder;
            }
            _ => {}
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
                ">&" if destination.kind() == "number" => continue,
                ">" | ">|" | "&>" | ">&" => Use::Replace(None),
                ">>" | "&>>" => Use::Modify,
                "<" => Use::Mention,
                _ => continue,
            };
            let is_stdout = redirect
                .child_by_field_name("descriptor")
                .is_none_or(|number| &script[number.byte_range()] == "1");
            context.is_shown &= !is_stdout || how == Use::Mention;
            match &self.expand(*destination, script)[..] {
                [Some(path)] if path.starts_with("/dev/") => {}
                [Some(path)] => self.note_all(
                    Effects { may_write: how != Use::Mention, files: vec![(path.into(), how)] },
                    *context,
                ),
                _ => self.effects.may_write = true,
            }
        }
        arguments
    }

    fn command<'a>(&mut self, node: Node<'a>, outer: &[Node<'a>], script: &str, mut context: Context) {
        // A substitution inside an argument runs first.
        for part in children(node).into_iter().filter(|part| !part.kind().ends_with("_redirect")) {
            self.statement(part, &[], script, context);
        }
        let redirects = [&field(node, "redirect"), outer].concat();
        let first_file = self.effects.files.len();
        let later = self.redirect(&redirects, script, &mut context);
        let name = node.child_by_field_name("name").and_then(|name| name.named_child(0));
        let nodes = name.into_iter().chain(field(node, "argument")).chain(later);
        let words = Vec::from_iter(nodes.flat_map(|word| self.expand(word, script)));
        self.last_status = None;
        let (program, arguments) = match programs::unwrapped(&words) {
            Some([]) => return,
            Some([Some(program), arguments @ ..]) => {
                (program.rsplit('/').next().unwrap_or(program), arguments)
            }
            _ => return self.note_all(Effects::writing(Vec::new()), context),
        };
        match program {
            "cd" | "pushd" | "popd" => self.change_folder(program, arguments),
            "sh" | "bash" | "zsh" | "dash" if let Some(inner) = programs::inner_script(arguments) => {
                self.in_subshell(|shell| shell.run(inner, context));
            }
            "cat" if arguments.is_empty() => {
                if let [FileUse { how: Use::Replace(text), .. }] = &mut self.effects.files[first_file..] {
                    *text = heredoc_text(&redirects, script);
                }
            }
            "git" => self.git(arguments, context),
            "tidings" if let Some(kind) = programs::restore_kind(arguments) => {
                self.has_restored = true;
                self.effects.restore = Some(kind);
                self.note_folder(
                    self.place.folder.join(programs::restored_project(arguments).unwrap_or(".")),
                );
            }
            _ => self.note_all(programs::effects(program, arguments, &self.place.folder), context),
        }
        self.effects.copies_secret |= self.copies_secret(arguments, first_file);
        if program == "mv" {
            self.note_moves_for_git(first_file);
        }
    }

    /// Whether the command that has named the files from `first_file` on reads a secret and writes another file.
    fn copies_secret(&self, arguments: &[Word], first_file: usize) -> bool {
        let is_secret = |path: &Path| is_named_as_secret(path.as_os_str().as_encoded_bytes());
        let is_existing_secret =
            |word: &String| is_secret(word.as_ref()) && self.place.folder.join(word).is_file();
        self.effects.files[first_file..].iter().any(|file| file.how.writes() && !is_secret(&file.path))
            && arguments.iter().flatten().any(is_existing_secret)
    }

    /// A later git command of the line cannot discard a file that `mv` has taken away.
    fn note_moves_for_git(&mut self, first_file: usize) {
        let files = self.effects.files[first_file..].iter().filter(|file| file.how == Use::MoveAway);
        for path in Vec::from_iter(files.map(|file| file.path.clone())) {
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            if let Some((folder, name)) = folder.zip(path.file_name().and_then(|name| name.to_str())) {
                self.note_git_command(folder, vec![GitAction::MoveAway { name: name.into() }]);
            }
        }
    }

    fn git(&mut self, arguments: &[Word], context: Context) {
        let GitEffects { mut effects, folder, actions } = read_git(arguments, &self.place.folder);
        if effects.may_write {
            let is_placed =
                (self.place.is_known || !folder.starts_with(&self.place.folder)) && folder.is_dir();
            let actions = actions.filter(|_| is_placed);
            effects.may_write = actions.is_none();
            self.has_git_written = true;
            self.note_folder(folder.clone());
            self.last_status = self.note_git_command(folder, actions.unwrap_or_default());
        }
        self.note_all(effects, context);
    }

    /// Returns the command's position.
    fn note_git_command(&mut self, folder: PathBuf, actions: Vec<GitAction>) -> Option<usize> {
        let position = self.effects.git.len();
        if position == MAX_GIT_COMMANDS || folder.to_str().is_none() {
            return None;
        }
        let follows_writes = self.effects.may_write || self.has_restored;
        self.effects.git.push(GitCommand {
            folder,
            actions,
            conditions: self.conditions.clone(),
            follows_writes,
        });
        Some(position)
    }

    fn change_folder(&mut self, program: &str, arguments: &[Word]) {
        let here = self.place.clone();
        let unknown = Place { is_known: false, ..here.clone() };
        self.place = match (program, arguments) {
            ("popd", []) => self.earlier_places.pop().unwrap_or(unknown),
            ("cd", [Some(dash)]) if dash == "-" => self.earlier_places.pop().unwrap_or(unknown),
            ("cd" | "pushd", [Some(inside)] | [Some(_), Some(inside)]) if !inside.starts_with(['-', '+']) => {
                let folder = here.folder.join(inside);
                let is_known = here.is_known || Path::new(inside).is_absolute();
                // An earlier command of this line may have made it.
                let has_written = self.effects.may_write || self.has_git_written || self.has_restored;
                let is_missing = is_known && !has_written && !folder.is_dir();
                self.earlier_places.push(here);
                Place { folder, is_known, is_missing }
            }
            _ => unknown,
        };
    }

    fn note_folder(&mut self, folder: PathBuf) {
        if self.effects.folders.len() < MAX_FOLDERS && !self.effects.folders.contains(&folder) {
            self.effects.folders.push(folder);
        }
    }

    fn note_all(&mut self, Effects { files, may_write }: Effects, context: Context) {
        self.effects.may_write |= may_write;
        // A program whose words say what it writes leaves the rest of its folder alone.
        if may_write && !files.iter().any(|(_, how)| how.writes()) {
            self.note_folder(self.place.folder.clone());
        }
        for (path, mut how) in files {
            let certainty = match (
                self.place.is_known || path.starts_with("/") && !path.starts_with(&self.place.folder),
                context.is_conditional,
            ) {
                (false, _) => Certainty::Guessed,
                (true, true) => Certainty::Conditional,
                (true, false) => Certainty::Sure,
            };
            let path = self.place.folder.join(path);
            // What has been moved away is not lost when its name is used again.
            let has_moved = || {
                self.effects.files.iter().any(|earlier| earlier.how == Use::MoveAway && earlier.path == path)
            };
            if matches!(how, Use::Replace(_)) && has_moved() {
                how = Use::Modify;
            }
            if context.is_shown || how.writes() {
                self.effects.files.push(FileUse { path, how, certainty, original: None });
            }
        }
    }
}
