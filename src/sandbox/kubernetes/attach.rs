//! Connections to a pod's guest through the API server.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kube::api::AttachParams;
use tokio::io::AsyncReadExt;
use tokio_util::io::{ReaderStream, StreamReader};

use super::cluster::{Cluster, call};
use super::kills::Kills;
use super::manifest::guest_dir;
use crate::sandbox::stream::Pipe;

const BUFFER_BYTES: usize = 128 << 10;

/// It is an exec, since what a container writes to its own output goes into the node's logs.
pub async fn exec(
    cluster: &Cluster,
    name: &str,
    container: &str,
    kills: Arc<Kills>,
) -> io::Result<Pipe> {
    let params = AttachParams {
        container: Some(container.to_owned()),
        stdin: true,
        max_stdin_buf_size: Some(BUFFER_BYTES),
        max_stdout_buf_size: Some(BUFFER_BYTES),
        max_stderr_buf_size: Some(BUFFER_BYTES),
        ..Default::default()
    };
    let guest = guest_dir(name, container) + "/guest";
    let started = call(cluster.pods.exec(name, [guest.as_str(), "attach"], &params)).await;
    let mut process = started.map_err(|error| io::Error::other(error.message))?;
    let streams = (process.stdin(), process.stdout(), process.stderr());
    let ((Some(stdin), Some(stdout), Some(mut stderr)), Some(status)) =
        (streams, process.take_status())
    else {
        return Err(io::Error::other("the cluster gave no stream"));
    };
    let heard = kills.clone();
    let answers = ReaderStream::with_capacity(stdout, BUFFER_BYTES);
    let answers = answers.inspect(move |_| heard.note_answer());
    let last_words = async move {
        // Dropping it closes the connection.
        let _process = process;
        let mut text = String::new();
        let _ = stderr.read_to_string(&mut text).await;
        let status = status.await.unwrap_or_default();
        let causes = status.details.and_then(|it| it.causes).unwrap_or_default();
        let codes = causes
            .iter()
            .filter(|it| it.reason.as_deref() == Some("ExitCode"));
        let mut codes = codes.filter_map(|it| it.message.as_ref()?.parse::<u8>().ok());
        if codes.any(|code| code > 128) {
            kills.note_kill();
        }
        text.extend(status.message);
        Err(io::Error::other(
            format!("the connection ended. {text}").trim(),
        ))
    };
    let bytes = answers.chain(stream::once(last_words));
    Ok(Pipe {
        reader: Box::pin(StreamReader::new(bytes)),
        writer: Box::pin(stdin),
    })
}
