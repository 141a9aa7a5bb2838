//! An engine that runs nothing. It has every image, and its guests say that every test passed.

#[allow(dead_code, reason = "it plays only a part of the guest")]
#[path = "../../src/guest/wire/mod.rs"]
mod wire;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, thread};

use serde_json::json;
use tempfile::TempDir;
use wire::codec::{Decoder, encode};
use wire::message::{Exit, FileKind, Found, Isolated, Loader, MAX_MESSAGE_BYTES, Message, Request};
use wire::mux::{Id, Mux, ROOT};
use wire::{GREETING_BYTES, Greeting};

use crate::Result;

pub struct StandIn {
    dir: TempDir,
    n_removed: Arc<AtomicUsize>,
}

impl StandIn {
    pub fn start() -> Result<Self> {
        let (dir, n_removed) = (tempfile::tempdir()?, Arc::<AtomicUsize>::default());
        let listener = UnixListener::bind(dir.path().join("socket"))?;
        let counter = n_removed.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let counter = counter.clone();
                // The runner reports a call that went wrong.
                thread::spawn(move || drop(answer(&client, &counter)));
            }
        });
        Ok(Self { dir, n_removed })
    }

    pub fn serve(&self, mut command: Command) -> Command {
        let address = format!("unix://{}/socket", self.dir.path().display());
        command.env("DOCKER_HOST", address);
        command
            .env_remove("DOCKER_TLS_VERIFY")
            .env_remove("DOCKER_TLS");
        command
    }

    pub fn n_removed(&self) -> usize {
        self.n_removed.load(Relaxed)
    }
}

/// The runner makes one call on each connection.
fn answer(mut client: &UnixStream, n_removed: &AtomicUsize) -> Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
    let mut request_body = (&mut reader).take(length.unwrap_or("0").parse()?);
    io::copy(&mut request_body, &mut io::sink())?;

    let mut words = head.split([' ', '?']);
    let (method, path) = (words.next(), words.next().unwrap_or_default());
    let parts = path.split('/').skip(1);
    let parts = Vec::from_iter(parts.skip_while(|part| part.starts_with("v1.")));
    let body = match (method, &parts[..]) {
        (_, ["version"]) => json!({"ApiVersion": "1.41", "Arch": std::env::consts::ARCH}),
        (_, ["info"]) => json!({"MemTotal": 1_u64 << 40}),
        (_, ["images", name @ .., "json"]) => {
            let config =
                json!({"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "WorkingDir": "/app"});
            json!({"Id": name.join("/"), "Config": config})
        }
        (_, ["volumes", name]) => json!({
            "Name": name, "Driver": "local", "Mountpoint": "", "Scope": "local", "Options": {},
            "Labels": {"bench.filled": name, "bench.content": name},
        }),
        (_, ["containers", "json"]) => json!([]),
        (_, ["containers", "create"]) => json!({"Id": "", "Warnings": []}),
        (_, ["containers", _, "json" | "start"]) => json!({"State": {"Running": false}}),
        (_, ["containers", _, "attach"]) => {
            client.write_all(
                b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n",
            )?;
            return play_guest(reader, client);
        }
        (Some("DELETE"), ["containers", _]) => json!(n_removed.fetch_add(1, Relaxed)),
        _ => return Ok(client.write_all(b"HTTP/1.1 501 Unknown\r\nContent-Length: 0\r\n\r\n")?),
    };
    let body = body.to_string();
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    Ok(client.write_all(reply.as_bytes())?)
}

fn play_guest(mut input: impl BufRead, mut output: impl Write) -> Result<()> {
    let mut send = |bytes: Vec<u8>| {
        const STDOUT: [u8; 4] = [1, 0, 0, 0];
        output.write_all(&[&STDOUT, &(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat())
    };
    input.read_exact(&mut [0; GREETING_BYTES])?;
    let (token, received) = Default::default();
    send(Greeting { token, received }.encode())?;

    let (mut mux, mut channels) = (Mux::new(false), BTreeMap::<Id, Channel>::new());
    while !mux.has_heard_bye
        && let bytes @ [_, ..] = input.fill_buf()?
    {
        let count = bytes.len();
        mux.input(bytes)?;
        input.consume(count);
        channels.extend(std::iter::from_fn(|| {
            Some((mux.accept(ROOT)?, Channel::default()))
        }));
        for (id, mut channel) in std::mem::take(&mut channels) {
            let Some(messages) = channel.advance(&mut mux, id)? else {
                channels.insert(id, channel);
                continue;
            };
            mux.write(id, &Vec::from_iter(messages.iter().flat_map(encode)));
            mux.close(id);
        }
        mux.output().map_or(Ok(()), &mut send)?;
    }
    Ok(())
}

#[derive(Default)]
struct Channel {
    decoder: Decoder,
    request: Option<Request>,
}

impl Channel {
    /// The answer, once the runner has said all that it will.
    fn advance(&mut self, mux: &mut Mux, id: Id) -> Result<Option<Vec<Message>>> {
        while let Some(bytes) = mux.read(id).filter(|bytes| !bytes.is_empty()) {
            self.decoder.push(&bytes);
        }
        if self.request.is_none() {
            self.request = self.decoder.pop(MAX_MESSAGE_BYTES)?;
        }
        Ok(Some(match &self.request {
            None => return Ok(None),
            Some(Request::Upload(_)) if !mux.peer(id).has_finished => return Ok(None),
            Some(Request::Setup(_)) => vec![Message::Ready(Some(Loader::Glibc), true, false)],
            Some(Request::Run(_)) => {
                let (code, stopped) = (0, None);
                vec![
                    Message::Data(b"ran\n".into()),
                    Message::Exited(Exit { code, stopped }),
                ]
            }
            Some(Request::Survivors | Request::KillSurvivors) => {
                vec![Message::Processes(Vec::new())]
            }
            Some(Request::MemoryKills | Request::List(_)) => vec![Message::Count(0)],
            Some(Request::EnterView) => vec![Message::Isolated(Isolated::NoView)],
            Some(Request::Contacts) => vec![Message::Contacts(Vec::new())],
            Some(Request::MirrorSettings) => vec![Message::Settings(Vec::new())],
            Some(Request::FreeBytes) => vec![Message::Count(u64::MAX)],
            Some(Request::Download(source)) if source.path.ends_with("/reward.txt") => {
                let file = Found {
                    depth: 0,
                    name: Vec::new(),
                    kind: FileKind::File,
                    mode: 0o644,
                    modified: Default::default(),
                    target: None,
                    same_as: None,
                };
                vec![
                    Message::Found(file),
                    Message::Data(b"1\n".into()),
                    Message::Done,
                ]
            }
            Some(_) => vec![Message::Done],
        }))
    }
}
