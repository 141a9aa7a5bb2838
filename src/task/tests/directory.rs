use super::*;
use crate::policy::network::NetworkMode;
use crate::tree::{Content, Entry};

#[test]
fn all_of_a_tasks_problems_are_listed() {
    let toml = "task.name = 'a/b'\n[environment]\ncpus = 0\n[agent]\ntimeout_secs = 1\nuser = []";
    let sample = configured(toml)
        .with(INSTRUCTION_FILE, "<!-- canary -->\n \n")
        .without(DOCKERFILE)
        .without(TEST_SCRIPT)
        .with("tests/Test.sh", "");
    let invalid = Task::load(sample.root()).unwrap_err();
    assert_eq!(invalid.name, "a/b");
    assert_eq!(
        sample.places(&invalid.problems),
        [
            "task.toml:3",
            "task.toml:5",
            "task.toml:6",
            DOCKERFILE,
            INSTRUCTION_FILE,
            TEST_SCRIPT
        ]
    );
    assert_eq!(invalid.problems[5].remedy, "Rename Test.sh to test.sh.");
}

#[test]
fn one_mistake_is_one_problem() {
    for toml in [
        "environment.docker_image = 3",
        "[environment\ndocker_image = 'a'",
    ] {
        let sample = configured(toml).without(DOCKERFILE);
        assert_eq!(sample.places(&sample.problems()), ["task.toml:1"]);
    }
}

#[test]
fn each_step_needs_an_instruction_and_tests() {
    let sample = configured("steps = [{ name = 'a' }, { name = 'b' }]")
        .without(INSTRUCTION_FILE)
        .without(TEST_SCRIPT)
        .with("steps/a/instruction.md", "Do it.")
        .with("steps/a/tests/test.sh", "");
    assert_eq!(
        sample.places(&sample.problems()),
        ["steps/b/instruction.md", "steps/b/tests/test.sh"]
    );
    let sample = sample
        .with("steps/b/instruction.md", "Go on.")
        .with(TEST_SCRIPT, "");
    assert_eq!(sample.load().unsupported(), []);
    let sample = sample.with_link("steps/b/workdir", "/usr");
    assert_eq!(sample.places(&sample.problems()), ["steps/b/workdir"]);
}

#[test]
fn a_step_lays_its_settings_and_tests_over_the_tasks() {
    let toml = "
        artifacts = ['/a']
        agent = { timeout_sec = 5, user = 'u', blocked_commands = ['x'] }
        verifier = { timeout_sec = 7, env = { A = 't', B = 't' }, environment.docker_image = 'v:1' }
        [[steps]]
        name = 'a'
        artifacts = ['/b']
        min_reward = 0.5
        agent = { timeout_sec = 6, blocked_commands = ['y'] }
        verifier = { env = { B = 's' }, environment_mode = 'shared' }
        [[steps]]
        name = 'b'
        verifier.environment.cpus = 1
        [[steps]]
        name = 'c'
    ";
    let mut sample = configured(toml)
        .with("tests/data/old", "")
        .with("steps/a/tests/data", "")
        .with("steps/c/tests/Dockerfile", "FROM x");
    for step in ["a", "b", "c"] {
        sample = sample.with(&format!("steps/{step}/instruction.md"), step);
    }
    let task = sample.load();
    let first = &task.steps[0].task;
    let (agent, verifier) = (&first.config.agent, &first.config.verifier);
    assert_eq!(first.instruction().unwrap(), "a");
    assert_eq!(task.steps[0].min_reward["reward"], 0.5);
    assert_eq!(first.config.artifacts.len(), 2);
    assert_eq!(agent.timeout.unwrap().as_secs(), 6);
    assert_eq!(agent.user.as_deref(), Some("u"));
    assert_eq!(agent.blocked_commands, ["x", "y"]);
    assert_eq!(verifier.timeout.as_secs(), 7);
    assert_eq!(Vec::from_iter(verifier.env.values()), ["t", "s"]);
    let tests = first.test_files().unwrap();
    let names = tests.iter().map(|entry| entry.path.to_str().unwrap());
    assert_eq!(Vec::from_iter(names), ["data", "test.sh"]);
    assert_eq!(
        task.image_sources(false)[1..],
        [
            ImageSource::Prebuilt("v:1".into()),
            ImageSource::Build(sample.path("steps/c/tests"))
        ]
    );
}

#[test]
fn links_stay_inside_their_folder() {
    let sample = Sample::task().with_link("tests/again.sh", "test.sh");
    assert_eq!(sample.load().warnings, []);
    let absolute = sample.path(TEST_SCRIPT);
    let sample = sample
        .with_link("tests/absolute", absolute)
        .with_link("tests/dangling", "gone")
        .with_link("solution/out", "../task.toml");
    assert_eq!(
        sample.places(&sample.problems()),
        ["tests/absolute", "tests/dangling", "solution/out"]
    );
}

#[test]
fn only_leading_canary_lines_are_dropped() {
    let text = "\u{feff}<!-- CANARY 1 -->\r\n # a canary\r\n\r\n  Do it.\r\n# canary\r\n";
    let sample = Sample::task().with(INSTRUCTION_FILE, text);
    assert_eq!(sample.load().instruction().unwrap(), "  Do it.\n# canary\n");
}

#[test]
fn what_cannot_run_yet_is_refused_at_its_line() {
    for (table, line, words) in [
        (
            "environment",
            "tpu = { type = 'v4', topology = '2x2' }",
            "TPU",
        ),
        ("environment", "os = 'Windows'", "Windows"),
        ("verifier.environment", "os = 'windows'", "Linux program"),
    ] {
        let sample = configured(&format!("[{table}]\n{line}"));
        let refusals = sample.load().unsupported();
        assert_eq!(sample.places(&refusals), ["task.toml:2"], "{line}");
        assert!(refusals[0].cause.contains(words), "{}", refusals[0]);
    }
}

#[test]
fn settings_that_ask_for_nothing_more_are_supported() {
    let toml = "
        steps = []
        agent = { network_mode = 'no-network', blocked_hosts = [], disallowed_tools = ['A'] }
        environment = { allow_internet = false, gpus = 0, mcp_servers = [], storage_mb = 99 }
        verifier = { network_mode = 'public', environment = {} }
    ";
    assert_eq!(configured(toml).load().unsupported(), []);
}

#[test]
fn a_named_image_wins_unless_a_build_is_forced_and_possible() {
    let sample = configured("environment.docker_image = 'a:1'").with("environment/data", "");
    let context = sample.path("environment");
    let named = ImageSource::Prebuilt("a:1".into());
    let task = sample.load();
    assert_eq!(task.agent_container(false).image, named);
    assert_eq!(task.agent_container(false).workdir_files, None);
    assert_eq!(
        task.agent_container(true).image,
        ImageSource::Build(context.clone())
    );

    let task = sample.without(DOCKERFILE).load();
    assert_eq!(task.agent_container(true).image, named);
    assert_eq!(task.agent_container(true).workdir_files, Some(context));
}

#[test]
fn a_separate_verifiers_image_has_three_sources() {
    let plan = |sample: &Sample| match sample.load().verifier_plan(false) {
        VerifierPlan::Shared => panic!("the verifier is shared"),
        VerifierPlan::Separate {
            container,
            tests_in_image,
        } => (
            container.image,
            tests_in_image,
            sample.load().config.network.alone().verifier.mode,
        ),
    };
    let agent = "environment = { docker_image = 'a:1', network_mode = 'no-network' }\n";
    let named = |name: &str| ImageSource::Prebuilt(name.into());

    let sample = configured(&format!("{agent}verifier.environment_mode = 'separate'"));
    assert_eq!(plan(&sample), (named("a:1"), false, NetworkMode::NoNetwork));
    let sample = sample.with(TESTS_DOCKERFILE, "FROM a:1");
    let built = ImageSource::Build(sample.path("tests"));
    assert_eq!(plan(&sample), (built, true, NetworkMode::NoNetwork));
    let toml = format!("{agent}verifier.environment.docker_image = 'v:1'");
    let sample = sample.with(CONFIG_FILE, toml).without(TEST_SCRIPT);
    assert_eq!(plan(&sample), (named("v:1"), true, NetworkMode::Public));
}

#[test]
fn a_dockerfile_in_tests_alone_leaves_the_verifier_shared() {
    let sample = Sample::task().with(TESTS_DOCKERFILE, "FROM a:1");
    let task = sample.load();
    assert!(matches!(task.verifier_plan(false), VerifierPlan::Shared));
    assert_eq!(sample.places(&task.warnings), [TESTS_DOCKERFILE]);
}

#[test]
fn a_script_that_no_shell_could_read_is_refused() {
    for bytes in [
        &b"\xff\xfe\0\0l\0\0\0s\0\0\0"[..],
        b"\0\0\xfe\xff\0\0\0l\0\0\0s",
        b"l\0s\0",
    ] {
        let sample = Sample::task().with(TEST_SCRIPT, bytes);
        let problems = sample.problems();
        assert_eq!(sample.places(&problems), ["tests/test.sh:1"]);
        assert_eq!(problems[0].remedy, "Save it as UTF-8.");
    }
}

#[test]
fn scripts_are_cleaned_and_data_is_not() {
    let sample = Sample::task()
        .with(TEST_SCRIPT, "\u{feff}echo a\r\necho b\r\n")
        .with("tests/bin/check", "#!/usr/bin/python3\nprint(1)\r\n")
        .with("tests/data.csv", "\u{feff}#!version 2\r\na,b\r\n")
        .with("tests/installer.sh", "#!/bin/sh\nexit\n\0\r\n")
        .with("tests/patch.sh", "git apply <<EOF\n+line\r\nEOF\n")
        .with(SOLUTION_SCRIPT, b"\xff\xfel\0s\0\r\0\n\0");
    let task = sample.load();
    assert_eq!(
        sample.places(&task.warnings),
        ["tests/bin/check", TEST_SCRIPT, SOLUTION_SCRIPT]
    );

    let entry = |path: &str, mode, content| Entry {
        path: path.into(),
        mode,
        content,
    };
    let cleaned = |path, text: &str| entry(path, 0o755, Content::Bytes(text.into()));
    let as_saved = |path, mode| entry(path, mode, Content::File(sample.path("tests").join(path)));
    let expected = [
        entry("bin", 0o755, Content::Directory),
        cleaned("bin/check", "#!/usr/bin/python3\nprint(1)\n"),
        as_saved("data.csv", 0o644),
        as_saved("installer.sh", 0o755),
        as_saved("patch.sh", 0o755),
        cleaned("test.sh", "echo a\necho b\n"),
    ];
    assert_eq!(task.test_files().unwrap(), expected);
    assert_eq!(
        task.solution_files().unwrap(),
        [cleaned("solve.sh", "ls\n")]
    );
    assert_eq!(task.cleaned_test_scripts().unwrap(), []);

    let sample = sample
        .with(CONFIG_FILE, "verifier.environment_mode = 'separate'")
        .with(TESTS_DOCKERFILE, "FROM a:1");
    let overlay = sample.load().cleaned_test_scripts().unwrap();
    assert_eq!(overlay, [0, 1, 5].map(|index| expected[index].clone()));
}

#[test]
fn the_checksum_is_harbors_and_ignores_job_output() {
    let sample = Sample::empty()
        .with(CONFIG_FILE, "")
        .with(INSTRUCTION_FILE, "Do it.\n")
        .with(DOCKERFILE, "FROM a:1\n")
        .with("environment/sub/é .txt", [0, 255])
        .with("environment/.hidden", "")
        .with_link("environment/folder", "sub")
        .with(TEST_SCRIPT, "true\r\n")
        .with_link("tests/link.sh", "test.sh");
    fs::create_dir_all(sample.path("solution/empty")).unwrap();
    // What Harbor 0.26.0 computes for these files.
    let harbors = "caef3c38836bb9cd7e992a4cf67d73f8f40b04e402f50086b9765f8ef0008b98";
    let task = sample.load();
    assert_eq!(task.checksum().unwrap(), harbors);

    let sample = sample
        .with("jobs/one/job.log", "")
        .with("out/two/config.json", "{}")
        .with("out/two/result.json", "{}");
    assert_eq!(task.checksum().unwrap(), harbors);
    let _sample = sample.with_link("environment/loop", "..");
    assert_ne!(task.checksum().unwrap(), harbors);
}

#[test]
fn a_task_with_a_linked_folder_never_passes_for_untouched() {
    let sample = configured("");
    let (task, later) = (sample.load(), jiff::Timestamp::MAX);
    assert!(!task.was_touched_since(later));
    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), sample.path("environment/data")).unwrap();
    assert!(task.was_touched_since(later));
}

#[test]
fn a_problem_can_be_put_at_a_key() {
    let sample = configured("\n[verifier.env]\nA = '1'\n'B.C' = '${B}'");
    let task = sample.load();
    let problems = ["verifier.env.B.C", "verifier.env.OTHER", "agent.user"]
        .map(|key| task.locate(key, Problem::new("", "")));
    assert_eq!(
        sample.places(&problems),
        ["task.toml:4", "task.toml:2", "task.toml"]
    );
}
