//! The cluster that scripts/test-kubernetes starts.

use std::fs;
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use super::{Ran, Workspace, checkout, wait_until};

fn cluster_dir() -> Option<PathBuf> {
    std::env::var_os("BENCH_TEST_CLUSTER").map(PathBuf::from)
}

/// One of those that scripts/lib/cluster-node.sh describes.
pub fn cluster_file(name: &str) -> String {
    let dir = cluster_dir().expect("run scripts/test-kubernetes");
    fs::read_to_string(dir.join(name))
        .unwrap()
        .trim()
        .to_owned()
}

/// Where the cluster's `mock-registry` leads.
pub fn mock_registry_socket() -> PathBuf {
    cluster_dir().unwrap().join("state/mock-registry.sock")
}

/// A node for one test to lose. Only a job with `ON_SPOT` gets pods there.
pub struct SpotNode {
    pub name: String,
    number: u8,
}

pub const ON_SPOT: &str = "--ek=tolerations=spot:NoSchedule";

impl SpotNode {
    /// Each test has a number of its own.
    pub fn start(number: u8) -> Self {
        let name = format!("spot-{number}");
        let node = Self { name, number };
        node.order("add").expect(0);
        node
    }

    /// As scripts/lib/cluster-node.sh takes it.
    pub fn order(&self, verb: &str) -> Ran {
        let mut script = Command::new(checkout("scripts/lib/cluster-node.sh"));
        let dir = cluster_dir().expect("run scripts/test-kubernetes");
        Ran::of(script.arg(verb).arg(dir).arg(self.number.to_string()))
    }
}

impl Drop for SpotNode {
    fn drop(&mut self) {
        self.order("lose");
    }
}

/// While there is a cluster, every test's new jobs go there.
pub(super) fn send_to_cluster(command: &mut Command, args: &[&str]) {
    let Some(dir) = cluster_dir() else {
        command.args(args);
        return;
    };
    command.env("KUBECONFIG", dir.join("kubeconfig"));
    let (subcommand, rest) = args.split_at(args.len().min(1));
    command.args(subcommand);
    if matches!(subcommand, ["run" | "validate" | "evaluate" | "shell"])
        && !rest.contains(&"--resume")
    {
        let registry = format!("--ek=registry={}", cluster_file("registry"));
        command.args(["-e", "kubernetes", &registry]);
    }
    command.args(rest);
}

/// A namespace of one test's own, with the account and the role that the repository ships.
pub struct Namespace {
    pub name: String,
    pub space: Workspace,
}

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self {
            name: format!("test-{}", uuid::Uuid::new_v4().simple()),
            space: Workspace::new(),
        };
        namespace.kubectl(&["create", "namespace", &namespace.name]);
        let manifest = checkout("deploy/kubernetes-rbac.yaml");
        namespace.kubectl(&["apply", "--filename", manifest.to_str().unwrap()]);
        wait_until("the namespace has its default account", || {
            namespace
                .kubectl(&["get", "serviceaccounts"])
                .contains("default")
        });
        let token = namespace.kubectl(&["create", "token", "bench"]);
        let shared = cluster_file("kubeconfig");
        let (start, _) = shared.split_once("token: ").unwrap();
        let start = start.replace(
            "namespace: bench",
            &format!("namespace: {}", namespace.name),
        );
        namespace.set_kubeconfig(&format!("{start}token: {}}}}}]", token.trim()));
        namespace
    }

    pub fn kubeconfig(&self) -> String {
        fs::read_to_string(self.space.path("kubeconfig")).unwrap()
    }

    pub fn set_kubeconfig(&self, text: &str) {
        fs::write(self.space.path("kubeconfig"), text).unwrap();
    }

    pub fn bench(&self, args: &[&str]) -> Command {
        let mut command = self.space.bench(args);
        command.env("KUBECONFIG", self.space.path("kubeconfig"));
        command
    }

    /// `bench run` on `tasks/`, into `jobs/NAME`.
    pub fn run_command(&self, name: &str, args: &[&str]) -> Command {
        self.bench(&[&["run", "-p", "tasks", "--job-name", name], args].concat())
    }

    fn admin(&self) -> Command {
        let mut command = Command::new("kubectl");
        let dir = cluster_dir().expect("run scripts/test-kubernetes");
        command
            .arg("--kubeconfig")
            .arg(dir.join("admin.kubeconfig"));
        command.arg("--cache-dir").arg(dir.join("state/cache"));
        command.args(["--namespace", &self.name]);
        command
    }

    /// As the cluster's administrator.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        Ran::of(self.admin().args(args)).expect(0).stdout
    }

    /// Those that nobody has deleted.
    pub fn pods(&self) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.kubectl(&["get", "pods", "-ojson"])).unwrap();
        let pods = list["items"].as_array().unwrap().iter();
        let stays = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null();
        pods.filter(stays).cloned().collect()
    }

    /// New pods have to go to that node. With None, the scheduler chooses again.
    pub fn steer_to(&self, node: Option<&str>) {
        let selector = node.map_or(String::new(), |it| format!("kubernetes.io/hostname={it}"));
        let note = format!("scheduler.alpha.kubernetes.io/node-selector={selector}");
        self.kubectl(&["annotate", "--overwrite", "namespace", &self.name, &note]);
    }

    /// Runs a script in the main container of a pod.
    pub fn exec(&self, pod: &str, script: &str) -> Ran {
        Ran::of(
            self.admin()
                .args(["exec", pod, "-c", "main", "--", "sh", "-c", script]),
        )
    }

    /// Puts a wire between bench and the API server.
    pub fn wire(&self) -> Wire {
        let kubeconfig = self.kubeconfig();
        let (_, rest) = kubeconfig.split_once("https://").unwrap();
        let server = rest.split_once('"').unwrap().0.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        self.set_kubeconfig(
            &kubeconfig.replace(&server, &listener.local_addr().unwrap().to_string()),
        );
        let wire = Wire::default();
        let shared = wire.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = shared.open.lock().unwrap();
                if !shared.is_cut.load(Ordering::SeqCst) {
                    let far = TcpStream::connect(&server).unwrap();
                    carry(&near, &far);
                    carry(&far, &near);
                    open.push(near);
                }
            }
        });
        wire
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        Ran::of(
            self.admin()
                .args(["delete", "namespace", &self.name, "--wait=false"]),
        );
    }
}

fn carry(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[derive(Clone, Default)]
pub struct Wire {
    open: Arc<Mutex<Vec<TcpStream>>>,
    is_cut: Arc<AtomicBool>,
}

impl Wire {
    /// Breaks every connection, and takes no new one until it is mended.
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::SeqCst);
        for connection in self.open.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.is_cut.store(false, Ordering::SeqCst);
    }
}
