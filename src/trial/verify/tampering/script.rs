//! Finds the commands that a task's tests run, each with the state of the shell at that point.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::policy::shell::{self, MAX_SCRIPT_BYTES, SUBSTITUTION, base_name};
use crate::task::read_start;
use crate::tree::{Content, Entry};
use crate::trial::environment::container::{TEST_SCRIPT, TESTS_DIR};
use crate::trial::work::restore::normalized;

const SOURCE_ENDINGS: &[&str] = &[
    "", "sh", "bash", "bats", "py", "js", "cjs", "mjs", "ts", "rb", "pl", "go", "rs",
];
const MAX_SOURCES: usize = 64;
const MAX_STATEMENTS: usize = 2000;
const MAX_VALUE_BYTES: usize = 4096;
/// Files that are sourced for their variables. Any other may be the work that is under test.
const SET_UP_FILES: &[&str] = &[
    "activate",
    "env",
    "conda.sh",
    "nvm.sh",
    ".bashrc",
    ".bash_profile",
    ".profile",
];
const SHELLS: &[&str] = &["bash", "sh", "dash", "ash", "zsh"];

/// The tests' code, by its path in the container.
#[derive(Default)]
pub struct Sources(pub BTreeMap<String, String>);

impl Sources {
    pub fn of(entries: &[Entry]) -> Self {
        let is_code = |entry: &&Entry| {
            let ending = entry.path.extension().unwrap_or_default();
            entry.content != Content::Directory && SOURCE_ENDINGS.iter().any(|it| ending == *it)
        };
        let mut code = Vec::from_iter(entries.iter().filter(is_code));
        code.sort_by_key(|it| (it.path != Path::new("test.sh"), it.path.iter().count()));
        let read = |entry: &Entry| {
            let linked = |target: &Path| entries.iter().find(|it| it.path == target);
            let file = match &entry.content {
                Content::Link(target) => linked(target.strip_prefix(".").unwrap_or(target))?,
                _ => entry,
            };
            let bytes = match &file.content {
                Content::File(path) => read_start(path, MAX_SCRIPT_BYTES as u64).ok()?,
                Content::Bytes(cleaned) => cleaned[..].into(),
                Content::Directory | Content::Link(_) => return None,
            };
            let text = String::from_utf8_lossy(&bytes).into_owned();
            Some((format!("{TESTS_DIR}/{}", entry.path.display()), text))
        };
        let code = code.into_iter().take(MAX_SOURCES);
        Self(code.filter_map(read).collect())
    }

    pub fn text(&self, path: &str) -> &str {
        self.0.get(path).map_or("", String::as_str)
    }

    /// Every run of the characters that paths are made of.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(|text| path_words(text))
    }

    /// Whether one of them has a path whose last part is `name`.
    pub fn mention(&self, name: &str) -> bool {
        self.words().any(|word| base_name(word) == name)
    }
}

pub fn path_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/._-+".contains(c));
    let words = words.map(|word| word.trim_end_matches(['.', '/']));
    words.filter(|word| !word.is_empty())
}

/// A shell's state, as far as a script's text tells it.
#[derive(Clone, Default)]
pub struct Shell {
    pub dir: String,
    pub variables: BTreeMap<String, String>,
    /// The files that have been sourced for their variables.
    pub sourced: Vec<String>,
    /// Lines that bring a new shell to this state.
    pub replay: String,
    earlier_dir: String,
}

impl Shell {
    pub fn new(dir: &str, variables: BTreeMap<String, String>) -> Self {
        Self {
            dir: dir.to_owned(),
            earlier_dir: dir.to_owned(),
            variables,
            ..Self::default()
        }
    }

    pub fn variable(&self, name: &str) -> &str {
        match name {
            "PWD" => &self.dir,
            "0" | "BASH_SOURCE" | "BASH_SOURCE[0]" => TEST_SCRIPT,
            _ => self.variables.get(name).map_or("", String::as_str),
        }
    }

    pub fn absolute(&self, path: &str) -> String {
        let whole = normalized(&Path::new(&self.dir).join(path));
        whole.to_string_lossy().into_owned()
    }

    /// Fills in `~` and the variables, of which an unknown one is empty.
    pub fn expand(&self, word: &str) -> String {
        let (mut value, mut rest) = match word.strip_prefix("~/") {
            Some(_) => (self.variable("HOME").to_owned(), &word[1..]),
            None => (String::new(), word),
        };
        while let Some((before, after)) = rest.split_once('$')
            && value.len() < MAX_VALUE_BYTES
        {
            value.push_str(before);
            let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let braced = after.strip_prefix('{').and_then(|it| it.split_once('}'));
            let inner;
            (inner, rest) = braced.unwrap_or_else(|| {
                after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len()))
            });
            let (name, default) = inner.split_once(":-").unwrap_or((inner, ""));
            match self.variable(name) {
                "" => value.push_str(&self.expand(default)),
                known => value.push_str(known),
            }
        }
        value + rest
    }

    fn assign(&mut self, name: &str, word: &str) {
        // A sourced file may have changed what a line such as `PATH=/bin:$PATH` adds to.
        let earlier = self.variables.insert(name.to_owned(), "\0".to_owned());
        let value = self.expand(word);
        let pieces = Vec::from_iter(value.split('\0').map(quote));
        let written = pieces.join(&format!("\"${name}\""));
        self.replay.push_str(&format!("export {name}={written}\n"));
        let mut value = value.replace('\0', &earlier.unwrap_or_default());
        value.truncate(value.floor_char_boundary(MAX_VALUE_BYTES));
        self.variables.insert(name.to_owned(), value);
    }

    fn enter(&mut self, dir: &str) {
        let dir = self.absolute(dir);
        // Where the directory is gone, the workdir's files must not be blamed in its place.
        let line = format!("cd {} || cd {TESTS_DIR}\n", quote(&dir));
        self.replay.push_str(&line);
        self.earlier_dir = std::mem::replace(&mut self.dir, dir);
    }
}

pub fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// Calls `on_command` with the words of each command, the script that has it, and the shell's state.
/// Every branch counts as taken, and scripts among the tests are followed. Returns the last state.
pub fn commands(
    sources: &Sources,
    shell: Shell,
    on_command: &mut dyn FnMut(&[String], &str, &Shell),
) -> Shell {
    let mut reader = Reader {
        sources,
        shell,
        on_command,
        opened: BTreeSet::new(),
        room: MAX_STATEMENTS,
    };
    reader.script(TEST_SCRIPT);
    reader.shell
}

/// The words of the `#!` line.
pub fn interpreter(text: &str) -> Vec<String> {
    let line = text.lines().next().and_then(|it| it.strip_prefix("#!"));
    let words = line.unwrap_or_default().split_whitespace();
    words.map(str::to_owned).collect()
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&base_name(program))
}

pub fn is_login_shell(words: &[String]) -> bool {
    let arguments = words.iter().skip_while(|word| !is_shell(word)).skip(1);
    let mut options = arguments.map_while(|word| word.strip_prefix('-'));
    options.any(|it| it == "-login" || (!it.starts_with('-') && it.contains('l')))
}

/// A script with no `#!` line is one too.
pub fn is_shell_script(text: &str) -> bool {
    let words = interpreter(text);
    words.is_empty() || words.iter().any(|word| is_shell(word))
}

struct Reader<'a> {
    sources: &'a Sources,
    shell: Shell,
    on_command: &'a mut dyn FnMut(&[String], &str, &Shell),
    opened: BTreeSet<String>,
    room: usize,
}

impl Reader<'_> {
    fn script(&mut self, path: &str) {
        let text = self.sources.text(path);
        if text.is_empty() || !self.opened.insert(path.to_owned()) {
            return;
        }
        let mut first_line = interpreter(text);
        if !first_line.is_empty() {
            first_line.push(path.to_owned());
            (self.on_command)(&first_line, text, &self.shell);
        }
        if !is_shell_script(text) {
            return;
        }
        let statements = shell::read(text).unwrap_or_default().statements;
        let mut previous = Vec::new();
        for words in statements.iter().take(self.room) {
            self.room = self.room.saturating_sub(1);
            // A substitution's command comes just before the statement that has it.
            let printed = match &Vec::from_iter(previous.iter().map(String::as_str))[..] {
                ["pwd", ..] => self.shell.dir.clone(),
                ["which" | "command", .., name] => (*name).to_owned(),
                _ => TESTS_DIR.to_owned(),
            };
            let filled = words.iter().map(|it| it.replace(SUBSTITUTION, &printed));
            previous = filled.collect();
            self.statement(&previous, text);
        }
    }

    fn statement(&mut self, words: &[String], text: &str) {
        if let [word] = words
            && let Some((name, value)) = word.split_once('=')
        {
            let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            if is_name && name != "IFS" {
                self.shell.assign(name, value);
                self.leave_own_directory(value);
            }
            return;
        }
        let expanded = Vec::from_iter(words.iter().map(|word| self.shell.expand(word)));
        let Some((program, arguments)) = expanded.split_first() else {
            return;
        };
        // As in `$PYTEST /tests`, where the variable holds several words.
        let words = program.split_whitespace().map(str::to_owned);
        let words = Vec::from_iter(words.chain(arguments.iter().cloned()));
        match &Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["cd", "-"] | ["popd"] => self.shell.enter(&self.shell.earlier_dir.clone()),
            ["cd" | "pushd", .., dir] => self.shell.enter(dir),
            ["source" | ".", file, ..] => self.source(file, &words),
            ["unset", ..] | ["conda", "activate", ..] => self.replay(&words),
            _ => {
                if is_login_shell(&words) {
                    self.log_in();
                }
                (self.on_command)(&words, text, &self.shell);
                self.follow_script(&words);
            }
        }
    }

    /// In `DIR=$(cd "$(dirname "$0")" && pwd)`, only a subshell has changed its directory.
    fn leave_own_directory(&mut self, value: &str) {
        let lines = self.shell.replay.lines();
        let follows_cd = lines.rev().nth(1).is_some_and(|it| it.starts_with("cd "));
        if follows_cd && value == TESTS_DIR && self.shell.dir == TESTS_DIR {
            self.shell.enter(&self.shell.earlier_dir.clone());
        }
    }

    fn source(&mut self, file: &str, words: &[String]) {
        let path = self.shell.absolute(file);
        if Path::new(&path).starts_with(TESTS_DIR) {
            self.script(&path);
        } else if SET_UP_FILES.contains(&base_name(&path)) || path.starts_with("/etc/") {
            // A shell may exit if the file is missing, and `[` may be what the agent replaced.
            self.shell.replay.push_str("command ");
            self.replay(words);
            self.shell.sourced.push(path);
        }
    }

    /// For the commands that a login shell is given, which come after the script's own.
    fn log_in(&mut self) {
        for file in ["/etc/profile", "~/.profile", "~/.bash_profile"] {
            let file = self.shell.expand(file);
            if !self.shell.sourced.contains(&file) {
                self.source(&file, &[".".to_owned(), file.clone()]);
            }
        }
    }

    fn replay(&mut self, words: &[String]) {
        let words = Vec::from_iter(words.iter().map(|word| quote(word)));
        self.shell.replay.push_str(&(words.join(" ") + "\n"));
    }

    fn follow_script(&mut self, words: &[String]) {
        let mut words = words;
        while let Some(inner) = shell::inner_command(words) {
            words = inner;
        }
        let script = match words {
            [program, rest @ ..] if is_shell(program) => shell::after_options(rest, "Oo").first(),
            _ => words.first().filter(|program| program.contains('/')),
        };
        if let Some(script) = script {
            let outer = self.shell.clone();
            self.script(&outer.absolute(script));
            self.shell = outer;
        }
    }
}
