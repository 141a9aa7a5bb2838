//! Debian's registry on loopback, behind a front that gives out tokens and limits pulls as Docker
//! Hub does. The unit tests and the end-to-end tests share this file.
#![allow(dead_code, reason = "each of the two uses a part")]

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const IS_ARM: bool = cfg!(target_arch = "aarch64");
pub const NATIVE: &str = if IS_ARM { "arm64" } else { "amd64" };
pub const FOREIGN: &str = if IS_ARM { "amd64" } else { "arm64" };
pub const USER: &str = "me";
pub const PASSWORD: &str = "dummy";
/// Those two, as a header has them.
const LOGIN: &str = "Basic bWU6ZHVtbXk=";
const OCI: &str = "application/vnd.oci.image";

pub struct Registry {
    /// As `127.0.0.1:PORT`.
    pub host: String,
    front: Arc<Front>,
    server: Child,
    /// On each of its images, and so on what is built from them.
    label: String,
    _dir: tempfile::TempDir,
}

struct Front {
    host: String,
    socket: PathBuf,
    /// While it is not 0, those who have not logged in get no manifest.
    retry_after: AtomicU32,
    n_refusals: AtomicU32,
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

impl Registry {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (socket, config) = (dir.path().join("socket"), dir.path().join("config.yml"));
        let settings = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.path().join("data")}},
            "http": {"net": "unix", "addr": socket, "relativeurls": true},
        });
        std::fs::write(&config, settings.to_string()).unwrap();
        let mut server = Command::new("docker-registry");
        server.arg("serve").arg(config);
        let server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut server = server.expect("run the tests with scripts/test");
        while UnixStream::connect(&socket).is_err() {
            assert_eq!(server.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(20));
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = Arc::new(Front {
            host: listener.local_addr().unwrap().to_string(),
            socket,
            retry_after: 0.into(),
            n_refusals: 0.into(),
        });
        let serving = front.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let front = serving.clone();
                std::thread::spawn(move || front.serve(client));
            }
        });
        Self {
            host: front.host.clone(),
            front,
            server,
            label: format!("test-{}", uuid::Uuid::new_v4().simple()),
            _dir: dir,
        }
    }

    /// Zero lifts the limit.
    pub fn limit(&self, retry_after: u32) {
        self.front.retry_after.store(retry_after, SeqCst);
    }

    pub fn n_refusals(&self) -> u32 {
        self.front.n_refusals.load(SeqCst)
    }

    /// Pushes busybox with `mark` in the file /mark, and returns the image's name. It only says
    /// that it is for `arch`, so it runs as it would with a perfect emulator.
    pub fn push(&self, name: &str, arch: &str, mark: &str) -> String {
        self.push_manifest(name, "latest", arch, &layer(mark, true));
        format!("{}/{name}", self.host)
    }

    /// No emulator knows the processor that its programs are for.
    pub fn push_unrunnable(&self, name: &str) -> String {
        self.push_manifest(name, "latest", FOREIGN, &layer("", false));
        format!("{}/{name}", self.host)
    }

    /// One name for a variant of each architecture, which has that as its mark.
    pub fn push_variants(&self, name: &str, arches: &[&str]) -> String {
        let variant = |arch: &&str| {
            let mut entry = self.push_manifest(name, arch, arch, &layer(arch, true));
            entry["platform"] = json!({"os": "linux", "architecture": arch});
            entry
        };
        let index = json!({"manifests": Vec::from_iter(arches.iter().map(variant))});
        self.push_document(name, "latest", "index", index);
        format!("{}/{name}", self.host)
    }

    fn push_manifest(&self, name: &str, tag: &str, arch: &str, layer: &[u8]) -> Value {
        let layer = self.push_blob(name, "layer.v1.tar", layer);
        let config = json!({
            "os": "linux",
            "architecture": arch,
            "config": {"Env": ["PATH=/bin"], "Labels": {self.label.as_str(): name}},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "history": [{"created_by": "a test"}],
        });
        let config = self.push_blob(name, "config.v1+json", config.to_string().as_bytes());
        let manifest = json!({"config": config, "layers": [layer]});
        self.push_document(name, tag, "manifest", manifest)
    }

    fn push_document(&self, name: &str, tag: &str, kind: &str, mut document: Value) -> Value {
        let kind = format!("{OCI}.{kind}.v1+json");
        document["schemaVersion"] = 2.into();
        document["mediaType"] = kind.as_str().into();
        let bytes = document.to_string().into_bytes();
        self.call(&format!("PUT /v2/{name}/manifests/{tag}"), &kind, &bytes);
        descriptor(&kind, &bytes)
    }

    fn push_blob(&self, name: &str, kind: &str, bytes: &[u8]) -> Value {
        let blob = descriptor(&format!("{OCI}.{kind}"), bytes);
        let (digest, kind) = (blob["digest"].as_str().unwrap(), "application/octet-stream");
        let begun = self.call(&format!("POST /v2/{name}/blobs/uploads/"), kind, &[]);
        let place = begun.lines().find_map(|it| it.strip_prefix("Location: "));
        let request = format!("PUT {}&digest={digest}", place.unwrap());
        self.call(&request, kind, bytes);
        blob
    }

    fn call(&self, request: &str, kind: &str, body: &[u8]) -> String {
        let mut server = UnixStream::connect(&self.front.socket).unwrap();
        let length = body.len();
        let head = format!(
            "{request} HTTP/1.0\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        );
        server.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let answer = io::read_to_string(server).unwrap();
        assert!(answer.starts_with("HTTP/1.0 20"), "{request}: {answer}");
        answer
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
        let filter = format!("--filter=label={}", self.label);
        let images = output_of(Command::new("docker").args(["images", "--quiet", &filter]));
        output_of((Command::new("docker").args(["rmi", "--force"])).args(images.lines()));
    }
}

fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
    json!({"mediaType": kind, "digest": digest, "size": bytes.len()})
}

fn layer(mark: &str, is_runnable: bool) -> Vec<u8> {
    let path = output_of(Command::new("sh").args(["-c", "command -v busybox"]));
    let mut busybox = std::fs::read(path.trim()).unwrap();
    if !is_runnable {
        busybox[18..20].copy_from_slice(&[0xed, 0xfe]);
    }
    let header = |kind, size: usize| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(size as u64);
        header
    };
    let mut archive = tar::Builder::new(Vec::new());
    // By this, bench takes it for an image with glibc.
    let loader = ("lib64/ld-linux-x86-64.so.2", &[][..]);
    for (path, bytes) in [
        ("bin/busybox", &busybox[..]),
        ("mark", mark.as_bytes()),
        loader,
    ] {
        let mut header = header(tar::EntryType::Regular, bytes.len());
        archive.append_data(&mut header, path, bytes).unwrap();
    }
    for name in ["sh", "cat", "cp", "grep", "mkdir", "sleep"] {
        let (mut header, path) = (
            header(tar::EntryType::Symlink, 0),
            Path::new("bin").join(name),
        );
        archive.append_link(&mut header, path, "busybox").unwrap();
    }
    archive.into_inner().unwrap()
}

impl Front {
    /// One request.
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let mut request = BufReader::new(client.try_clone()?);
        // An engine tries TLS first.
        if request.fill_buf()?.first() == Some(&0x16) {
            return client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
        let mut head = String::new();
        while request.read_line(&mut head)? > "\r\n".len() {}
        if let Some((status, headers, body)) = self.own_answer(&head) {
            let (body, is_head) = (body.to_string(), head.starts_with("HEAD"));
            let answer = format!(
                "HTTP/1.1 {status}\r\n{headers}Content-Type: application/json\r\n\
                 Docker-Distribution-Api-Version: registry/2.0\r\n\
                 Content-Length: {}\r\nConnection: close\r\n\r\n{}",
                body.len(),
                if is_head { "" } else { &body }
            );
            client.write_all(answer.as_bytes())?;
            client.shutdown(Shutdown::Write)?;
            return request.read_to_end(&mut Vec::new()).map(drop);
        }
        let mut server = UnixStream::connect(&self.socket)?;
        server.write_all(
            head.replacen("\r\n", "\r\nConnection: close\r\n", 1)
                .as_bytes(),
        )?;
        let mut answer = BufReader::new(server.try_clone()?);
        std::thread::spawn(move || io::copy(&mut request, &mut server));
        let mut status = String::new();
        answer.read_line(&mut status)?;
        client.write_all((status + &self.quota_headers(&head).unwrap_or_default()).as_bytes())?;
        io::copy(&mut answer, &mut client)?;
        client.shutdown(Shutdown::Write)
    }

    /// None unless the sender's quota is used up.
    fn quota_headers(&self, head: &str) -> Option<String> {
        let seconds = self.retry_after.load(SeqCst);
        let is_spent = seconds > 0 && head.contains("/manifests/") && !head.contains("Bearer user");
        is_spent.then(|| {
            format!(
                "ratelimit-limit: 100;w=21600\r\nratelimit-remaining: 0;w=21600\r\n\
                 Retry-After: {seconds}\r\n"
            )
        })
    }

    fn own_answer(&self, head: &str) -> Option<(&'static str, String, Value)> {
        let error = |code, message| json!({"errors": [{"code": code, "message": message}]});
        if head.starts_with("GET /token") {
            let token = if head.contains(LOGIN) {
                "user"
            } else {
                "anyone"
            };
            return Some(("200 OK", String::new(), json!({"token": token})));
        }
        if head.starts_with("POST /token") {
            return Some(("404 Not Found", String::new(), json!({})));
        }
        if !head.contains("Bearer ") {
            let realm = format!("http://{}/token", self.host);
            let challenge =
                format!("WWW-Authenticate: Bearer realm=\"{realm}\",service=\"test\"\r\n");
            return Some((
                "401 Unauthorized",
                challenge,
                error("UNAUTHORIZED", "log in"),
            ));
        }
        let headers = self
            .quota_headers(head)
            .filter(|_| head.starts_with("GET"))?;
        self.n_refusals.fetch_add(1, SeqCst);
        let refusal = error(
            "TOOMANYREQUESTS",
            "You have reached your unauthenticated pull rate limit.",
        );
        Some(("429 Too Many Requests", headers, refusal))
    }
}
