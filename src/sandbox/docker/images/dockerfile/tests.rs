use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn parse(text: &str, rules: &[&str]) -> Dockerfile {
    let maps: Vec<ImageMap> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Dockerfile::parse(text, &Default::default(), &maps, "amd64").unwrap()
}

fn bases(dockerfile: &Dockerfile) -> Vec<String> {
    (dockerfile.bases.iter())
        .map(|base| base.name.spellings().remove(0))
        .collect()
}

#[test]
fn maps_images_and_nothing_else() {
    for (text, expected) in [
        (
            "from --platform=linux/amd64 a:1 as b",
            "from --platform=linux/amd64 m/a:1 as b",
        ),
        (
            "FROM \\ \n # FROM c\n\n a:1 \\\n AS b",
            "FROM \\ \n # FROM c\n\n m/a:1 \\\n AS b",
        ),
        ("FROM a\\\n:1\nRUN x", "FROM \\\nm/a:1\nRUN x"),
        (
            "# escape=`\nFROM `\n a:1\nRUN x\\\nFROM b:1",
            "# escape=`\nFROM `\n m/a:1\nRUN x\\\nFROM m/b:1",
        ),
        (
            "ARG V=1 N=\"a\"\nFROM ${N}:$V",
            "ARG V=1 N=\"a\"\nFROM m/a:1",
        ),
        (
            "ARG V\nFROM a:${V:-${TARGETARCH}}${V:+x}",
            "ARG V\nFROM m/a:amd64",
        ),
        (
            "FROM a:1 AS B\nFROM b\nFROM scratch",
            "FROM m/a:1 AS B\nFROM b\nFROM scratch",
        ),
        (
            "FROM node AS node\nCOPY --from=node a b",
            "FROM m/node:latest AS node\nCOPY --from=node a b",
        ),
        (
            "FROM scratch\nCOPY --from=0 a b\nCOPY --chown=1 --from=\"c:1\" a b",
            "FROM scratch\nCOPY --from=0 a b\nCOPY --chown=1 --from=\"m/c:1\" a b",
        ),
        (
            "FROM scratch\nRUN --mount=from=c:1,target=/c x --from=d",
            "FROM scratch\nRUN --mount=from=m/c:1,target=/c x --from=d",
        ),
        (
            "RUN python3 <<'A' <<-B\nfrom a\nA\nfrom b\n\tB\nFROM c:1",
            "RUN python3 <<'A' <<-B\nfrom a\nA\nfrom b\n\tB\nFROM m/c:1",
        ),
        (
            "RUN echo $((1 <<2)) '<<A'\nFROM c:1\nA",
            "RUN echo $((1 <<2)) '<<A'\nFROM m/c:1\nA",
        ),
        ("RUN echo \\\nfrom a", "RUN echo \\\nfrom a"),
        (
            "# syntax = d/f:1\nFROM ${A%x}",
            "# syntax = m/d/f:1\nFROM ${A%x}",
        ),
    ] {
        assert_eq!(parse(text, &["*=m/*"]).text, expected);
    }
}

#[test]
fn a_stand_in_is_taken_neither_for_a_stage_nor_for_the_parser() {
    let dockerfile = parse("# syntax=d/f\nFROM a AS base\nFROM b", &["*=base"]);
    assert_eq!(
        dockerfile.text,
        "# syntax=d/f\nFROM base:latest AS base\nFROM base:latest"
    );
}

#[test]
fn a_map_that_gives_no_name_is_refused_at_its_line() {
    let maps = ["*=m:*".parse().unwrap()];
    assert_eq!(
        Dockerfile::parse("\nFROM a/b", &Default::default(), &maps, "amd64")
            .unwrap_err()
            .line,
        Some(2)
    );
}

#[test]
fn only_what_the_last_stage_needs_is_a_base() {
    let text = "FROM --platform=linux/arm64 a:1 AS x\nFROM r.example/unused\nFROM b:1\nCOPY --from=x . .\nFROM c:1\nCOPY --from=2 . .";
    let dockerfile = parse(text, &[]);
    assert_eq!(bases(&dockerfile), ["a:1", "b:1", "c:1"]);
    assert!(!dockerfile.bases[0].is_native && dockerfile.bases[1].is_native);
    assert_eq!(
        Vec::from_iter(dockerfile.registries),
        ["docker.io", "r.example"]
    );
}

#[test]
fn values_past_the_limits_are_left_alone() {
    let doubling = format!("ARG A=a\n{}FROM $A", "ARG A=$A$A\n".repeat(100));
    let nested = format!("FROM {}a{}", "${A:-".repeat(10_000), "}".repeat(10_000));
    for text in [doubling, nested] {
        assert_eq!(parse(&text, &["*=m"]).text, text);
    }
}

const STAGE: &str = "(FROM|from) (\\\\\n(# from x\n)?)?(--platform=\\$BUILDPLATFORM )?(a|b\\\\\n:1|\\$B|s|scratch)( AS [sS])?\n\
    (COPY --from=(s|0|c|c\\\\\n:2) x y\n|RUN cat <<E\nfrom kept\nE\n|RUN echo \\\\\nFROM kept\n|\n){0,3}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_rewritten_file_names_exactly_the_mapped_images(stages in prop::collection::vec(STAGE, 1..4)) {
        let text = format!("ARG B=d:3\n{}", stages.concat());
        let (plain, rewritten) = (parse(&text, &[]), parse(&text, &["*=m.example/*"]));
        let expected: Vec<_> = bases(&plain).iter().map(|name| format!("m.example/{name}")).collect();
        let reread = parse(&rewritten.text, &[]);
        prop_assert_eq!(&bases(&rewritten), &expected);
        prop_assert_eq!(&bases(&reread), &expected);
        prop_assert!(!reread.registries.contains("docker.io"));
        for part in ["\n", " kept\n", "scratch", "--from=0"] {
            prop_assert_eq!(rewritten.text.matches(part).count(), text.matches(part).count());
        }
    }

    #[test]
    fn any_text_is_read_and_stays_as_it_is_with_no_map(
        text in "(FROM |COPY |RUN |ARG |--from=|--mount=|from=|#syntax=|<<|\\$\\{|[aé=:}\"'\\\\ \n#-]){0,24}",
    ) {
        prop_assert_eq!(&parse(&text, &[]).text, &text);
        prop_assert_eq!(parse(&text, &["*=m"]).text.matches('\n').count(), text.matches('\n').count());
    }
}

#[test]
fn the_root_is_the_image_that_the_last_stage_goes_back_to() {
    let staged = "FROM a AS one\nFROM b AS two\nFROM one\nCOPY --from=c /x /x";
    for (text, target, expected) in [
        (staged, None, Some("a")),
        (staged, Some("two"), Some("b")),
        ("FROM a\nFROM scratch\nCOPY --from=0 /x /x", None, None),
        ("FROM --platform=linux/amd64 a", None, None),
    ] {
        let options = BuildOptions {
            target: target.map(str::to_owned),
            ..Default::default()
        };
        let root = Dockerfile::parse(text, &options, &[], "amd64")
            .unwrap()
            .root;
        assert_eq!(root, expected.map(|name| name.parse().unwrap()), "{text}");
    }
}
