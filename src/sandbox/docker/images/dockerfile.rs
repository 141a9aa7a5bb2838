//! Finds the images that a Dockerfile names, and puts the mapped ones in their place.

mod expand;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use clap::ValueEnum;

use crate::input::line_at;
use crate::problem::Problem;
use crate::record::settings::{Arch, ImageMap};
use crate::sandbox::image::{ImageName, mapped};
use crate::task::BuildOptions;
use crate::task::dockerfile::ignore::clean;
use crate::task::dockerfile::syntax::{Instruction, Syntax, Word};
use expand::{Variables, expand};

#[derive(Debug, Default)]
pub struct Dockerfile {
    /// With the maps applied. Every instruction is on the line that it was on.
    pub text: String,
    /// The images that the last stage depends on.
    pub bases: Vec<Base>,
    /// The one of them that the last stage stands on, unless its FROM names a platform.
    pub root: Option<ImageName>,
    /// Those of every image that it names.
    pub registries: BTreeSet<String>,
    /// The line of the first heredoc, unless a `# syntax=` line brings a parser of its own.
    pub heredoc_line: Option<usize>,
    pub needs_buildkit: bool,
    /// A COPY or ADD takes the whole context, or something at its root by a wildcard.
    pub copies_from_root: bool,
}

#[derive(Debug)]
pub struct Base {
    pub name: ImageName,
    /// It is wanted for the engine's own platform.
    pub is_native: bool,
    /// What its FROM asks for.
    pub arch: Option<Arch>,
}

/// A place where a stage or an image is named.
struct Mention {
    stage: usize,
    value: String,
    span: Range<usize>,
    is_from: bool,
    is_native: bool,
    arch: Option<Arch>,
}

#[derive(Default)]
struct Outline {
    stages: usize,
    /// By name in lower case.
    named_stages: HashMap<String, usize>,
    mentions: Vec<Mention>,
}

impl Dockerfile {
    /// What the builder would refuse is left for the builder to explain.
    pub fn parse(
        text: &str,
        options: &BuildOptions,
        maps: &[ImageMap],
        arch: &str,
    ) -> Result<Self, Problem> {
        let syntax = Syntax::parse(text);
        let outline = Outline::of(&syntax, options, arch);
        let heredoc =
            (syntax.instructions.iter()).find(|instruction| instruction.heredoc.is_some());
        let mut dockerfile = Self {
            heredoc_line: heredoc
                .filter(|_| syntax.frontend.is_none())
                .map(|instruction| line_at(text, instruction.start)),
            needs_buildkit: syntax.frontend.is_some()
                || ["TARGETARCH", "TARGETOS", "BUILDARCH", "PLATFORM"]
                    .iter()
                    .any(|name| text.contains(name))
                || syntax.instructions.iter().any(needs_buildkit),
            copies_from_root: syntax.instructions.iter().any(copies_from_root),
            ..Self::default()
        };

        let mut edits = Vec::new();
        let mut resolve = |name: ImageName, to: Option<String>, span: Range<usize>| {
            let Some(mut to) = to else {
                return Ok(name);
            };
            let target = to.parse::<ImageName>().map_err(|cause| {
                Problem::new(
                    cause,
                    format!("Correct the --image-map that matches {name}."),
                )
                .at_line(line_at(text, span.start))
            })?;
            if outline.named_stages.contains_key(&to) {
                to += ":latest";
            }
            edits.push((span, to));
            Ok::<_, Problem>(target)
        };
        if let Some(frontend) = &syntax.frontend
            && let Ok(name) = frontend.text.parse()
        {
            // A stand-in for base images cannot read a Dockerfile.
            let to = mapped(maps.iter().filter(|map| !map.is_catch_all()), &name);
            dockerfile
                .registries
                .insert(resolve(name, to, frontend.span(0..frontend.text.len()))?.registry);
        }
        let needed = outline.needed_stages(options.target.as_deref());
        let root = outline.root(options.target.as_deref());
        for mention in &outline.mentions {
            let is_context =
                (options.by_compose.iter()).any(|it| it.contexts.contains_key(&mention.value));
            let is_image =
                mention.value != "scratch" && !is_context && outline.stage_of(mention).is_none();
            let Some(name) = mention.value.parse().ok().filter(|_| is_image) else {
                continue;
            };
            let to = mapped(maps, &name);
            let name = resolve(name, to, mention.span.clone())?;
            dockerfile.registries.insert(name.registry.clone());
            let has_no_platform = mention.is_native && mention.arch.is_none();
            if has_no_platform && root.is_some_and(|root| root.span == mention.span) {
                dockerfile.root = Some(name.clone());
            }
            if needed.contains(&mention.stage)
                && dockerfile.bases.iter().all(|base| base.name != name)
            {
                dockerfile.bases.push(Base {
                    name,
                    is_native: mention.is_native,
                    arch: mention.arch,
                });
            }
        }

        let mut copied = 0;
        for (span, to) in edits {
            let line_breaks =
                format!("{}\n", syntax.escape).repeat(text[span.clone()].matches('\n').count());
            dockerfile
                .text
                .extend([&text[copied..span.start], &line_breaks, &to]);
            copied = span.end;
        }
        dockerfile.text += &text[copied..];
        Ok(dockerfile)
    }
}

impl Outline {
    fn of(syntax: &Syntax, options: &BuildOptions, arch: &str) -> Self {
        let platform = format!("linux/{arch}");
        let mut variables = Variables::new();
        for side in ["BUILD", "TARGET"] {
            for (name, value) in [("PLATFORM", &*platform), ("OS", "linux"), ("ARCH", arch)] {
                variables.insert(format!("{side}{name}"), Some(value.to_owned()));
            }
        }
        let mut outline = Self::default();
        for instruction in &syntax.instructions {
            let value = |text: &str| expand(text, &variables, syntax.escape);
            match (
                instruction.keyword.as_str(),
                instruction.arguments.as_slice(),
            ) {
                ("ARG", arguments) if outline.stages == 0 => {
                    for (name, default) in arguments
                        .iter()
                        .filter_map(|word| word.text.split_once('='))
                    {
                        variables
                            .insert(name.to_owned(), expand(default, &variables, syntax.escape));
                    }
                    let names = arguments
                        .iter()
                        .filter_map(|word| word.text.split('=').next());
                    for (name, given) in
                        names.filter_map(|name| options.arguments.get_key_value(name))
                    {
                        variables.insert(name.clone(), Some(given.clone()));
                    }
                }
                ("FROM", [image, rest @ ..]) => {
                    if let [_as, name] = rest {
                        outline
                            .named_stages
                            .entry(name.text.to_lowercase())
                            .or_insert(outline.stages);
                    }
                    outline.mentions.extend(value(&image.text).map(|name| {
                        Mention {
                            stage: outline.stages,
                            value: name,
                            span: image.span(0..image.text.len()),
                            is_from: true,
                            is_native: instruction
                                .flag("--platform=")
                                .is_none_or(|wanted| value(wanted).as_ref() == Some(&platform)),
                            arch: (instruction.flag("--platform=").and_then(value))
                                .and_then(|wanted| Arch::from_str(&wanted, true).ok()),
                        }
                    }));
                    outline.stages += 1;
                }
                ("COPY" | "RUN", _) if outline.stages > 0 => {
                    for (flag, range) in instruction
                        .flags
                        .iter()
                        .filter_map(|flag| Some((flag, source_in(flag)?)))
                    {
                        outline.mentions.push(Mention {
                            stage: outline.stages - 1,
                            value: flag.text[range.clone()].to_owned(),
                            span: flag.span(range),
                            is_from: false,
                            is_native: true,
                            arch: None,
                        });
                    }
                }
                _ => {}
            }
        }
        outline
    }

    /// FROM sees only the stages before it, and only `--from` knows them by number.
    fn stage_of(&self, mention: &Mention) -> Option<usize> {
        let named = self
            .named_stages
            .get(&mention.value.to_lowercase())
            .copied();
        match mention.is_from {
            true => named.filter(|stage| *stage < mention.stage),
            false => named.or(mention.value.parse().ok()),
        }
    }

    fn last_stage(&self, target: Option<&str>) -> Option<usize> {
        let target = target.and_then(|name| self.named_stages.get(&name.to_lowercase()));
        target.copied().or(self.stages.checked_sub(1))
    }

    /// The FROM that the last stage goes back to.
    fn root(&self, target: Option<&str>) -> Option<&Mention> {
        let mut stage = self.last_stage(target)?;
        for mention in self.mentions.iter().rev().filter(|it| it.is_from) {
            if mention.stage == stage {
                match self.stage_of(mention) {
                    Some(earlier) => stage = earlier,
                    None => return Some(mention),
                }
            }
        }
        None
    }

    fn needed_stages(&self, target: Option<&str>) -> BTreeSet<usize> {
        let mut needed = BTreeSet::new();
        let mut pending = Vec::from_iter(self.last_stage(target));
        while let Some(stage) = pending.pop() {
            if needed.insert(stage) {
                let first = self
                    .mentions
                    .partition_point(|mention| mention.stage < stage);
                let own = self.mentions[first..]
                    .iter()
                    .take_while(|mention| mention.stage == stage);
                pending.extend(own.filter_map(|mention| self.stage_of(mention)));
            }
        }
        needed
    }
}

/// Where `--from=NAME` or `--mount=...,from=NAME` has its name.
fn source_in(flag: &Word) -> Option<Range<usize>> {
    const QUOTES: [char; 2] = ['"', '\''];
    let text = &flag.text;
    let key = match text.split_once('=')?.0 {
        "--from" => 2,
        "--mount" => (text.match_indices("from=").map(|(at, _)| at))
            .find(|at| text[..*at].ends_with(['=', ',', '"', '\'']))?,
        _ => return None,
    };
    let rest = text[key + "from=".len()..].trim_start_matches(QUOTES);
    let name = rest.split(',').next()?.trim_end_matches(QUOTES);
    let start = text.len() - rest.len();
    (!name.is_empty()).then_some(start..start + name.len())
}

fn needs_buildkit(instruction: &Instruction) -> bool {
    const CLASSIC_FLAGS: [&str; 3] = ["--from=", "--chown=", "--platform="];
    let is_classic = |flag: &Word| {
        CLASSIC_FLAGS
            .iter()
            .any(|known| flag.text.starts_with(known))
    };
    instruction.heredoc.is_some()
        || (instruction.keyword != "HEALTHCHECK" && !instruction.flags.iter().all(is_classic))
}

fn copies_from_root(instruction: &Instruction) -> bool {
    let ("COPY" | "ADD", [sources @ .., _], None) = (
        instruction.keyword.as_str(),
        instruction.arguments.as_slice(),
        instruction.flag("--from="),
    ) else {
        return false;
    };
    sources.iter().any(|source| {
        let path = clean(source.text.trim_matches(['[', '"', ',']));
        let first = path.split('/').next().unwrap_or_default();
        first.is_empty() || first.contains(['*', '?', '[', '$'])
    })
}
