//! What the command does on a terminal.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};

use crate::support::*;

/// `bench` under `script`, which gives it a terminal and keeps what it shows.
struct Terminal<'a> {
    space: &'a Workspace,
    script: Child,
}

impl<'a> Terminal<'a> {
    fn open(space: &'a Workspace, arguments: &str) -> Self {
        let command = format!(r#"stty cols 120 rows 40; exec "$BENCH" {arguments}"#);
        let script = space
            .command("script")
            .args(["-qfe", "-c", &command, "screen"])
            .env("BENCH", env!("CARGO_BIN_EXE_bench"))
            .env("TERM", "xterm")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { space, script }
    }

    #[track_caller]
    fn await_text(&self, text: &str) {
        wait_until(&format!("the screen shows {text:?}"), || {
            let screen = fs::read(self.space.path("screen")).unwrap_or_default();
            String::from_utf8_lossy(&screen).contains(text)
        });
    }

    fn press(&self, keys: &str) {
        write!(self.script.stdin.as_ref().unwrap(), "{keys}").unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        let _keyboard = self.script.stdin.take();
        self.script.wait().unwrap().code()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.script.stdin.iter().for_each(|mut keyboard| {
            let _ = keyboard.write_all(b"\x03\x03exit\r");
        });
        let _ = self.script.kill().and_then(|()| self.script.wait());
    }
}

#[test]
fn progress_shows_running_trials_rate_spend_and_time_left_until_ctrl_c() {
    let space = Workspace::new();
    space.task("a-done");
    space.task("b-slow").solution("sleep 600");
    let mut terminal = Terminal::open(&space, "run -p tasks -n 1");
    for text in [
        "1/2, 1 running, 100.0% pass, $0",
        " left",
        "agent        b-slow__",
    ] {
        terminal.await_text(text);
    }
    terminal.press("\x03");
    assert_eq!(terminal.exit_code(), Some(130));
    terminal.await_text("bench run --resume jobs/");
}

#[test]
fn shell_is_interactive_and_ctrl_c_stays_in_the_container() {
    let space = Workspace::new();
    space.task("any");
    let mut terminal = Terminal::open(&space, "shell tasks/any --solution");
    terminal.await_text("/app#");
    terminal.press("stty size; ls /tests; cat /solution/solve.sh; echo slee''ping; sleep 600\r");
    for text in ["40 120", "cannot access '/tests'", "echo done", "sleeping"] {
        terminal.await_text(text);
    }
    terminal.press("\x03");
    terminal.await_text("^C");
    terminal.press("exit 7\r");
    assert_eq!(terminal.exit_code(), Some(7));
    assert!(!space.path("jobs").exists());
}

#[test]
fn shell_runs_a_command_with_the_solution_and_the_tests() {
    let space = Workspace::new();
    space.task("any");
    let script = "sh /solution/solve.sh; sh /tests/test.sh; cat /logs/verifier/reward.txt; exit 3";
    let flags = ["shell", "tasks/any", "--solution", "--tests", "--"];
    let ran = space.exec(&[&flags[..], &["sh", "-c", script]].concat());
    assert_eq!(ran.expect(3).stdout, "1\n");
}

#[test]
fn a_job_goes_on_when_its_terminal_is_closed() {
    let space = Workspace::new();
    space
        .task("a")
        .solution("echo begun; until [ -e /go ]; do sleep 0.1; done");
    space.task("b");
    let mut terminal = Terminal::open(&space, "run -p tasks -n 1 --job-name job");
    let job = space.job();
    wait_until("the agent waits", || {
        job.has_logged("a", "agent/oracle.txt", "begun")
    });
    terminal.script.kill().unwrap();
    terminal.script.wait().unwrap();
    docker(&["exec", "--detach", &job.container_of("a"), "touch", "/go"]);
    wait_until("the job ends", || {
        job.json("result.json")["finished_at"].is_string()
    });
    job.trial("b").assert_reward(1.0);
}
