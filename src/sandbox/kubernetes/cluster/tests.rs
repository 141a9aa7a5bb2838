use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::sandbox::kubernetes::pods::Pods;

/// Its API server gives these answers, one to each request.
async fn scripted(answers: Vec<(u16, &'static str)>) -> Cluster {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for (code, message) in answers {
            let (mut connection, _) = listener.accept().await.unwrap();
            connection.read_u8().await.unwrap();
            let body = json!({"code": code, "message": message});
            let answer = format!("HTTP/1.0 {code} X\r\n\r\n{body}");
            connection.write_all(answer.as_bytes()).await.unwrap();
            connection.shutdown().await.unwrap();
            let _ = connection.read_to_end(&mut Vec::new()).await;
        }
    });
    crate::tls::install_provider();
    let client = Client::try_from(Config::new(address.parse().unwrap())).unwrap();
    Cluster {
        pods: Api::namespaced(client, "trials"),
        context: None,
        namespace: "trials".to_owned(),
        version: String::new(),
        address,
    }
}

#[tokio::test]
async fn the_wait_for_a_quota_does_not_use_up_the_patience_with_failures() {
    let (full, failed) = ((403, "exceeded quota"), (500, "etcd has no leader"));
    let made = (409, "already exists");
    // Each pause between two tries is longer than this lease.
    let (start_timeout, lease) = (Duration::from_secs(900), Duration::from_millis(90));
    for (answers, is_created) in [
        (vec![full, failed, full, failed, made], true),
        (vec![full, failed, failed, made], false),
    ] {
        let pods = Pods::new(
            scripted(answers).await,
            start_timeout,
            lease,
            Default::default(),
        );
        let created = pods.create("pod", &Pod::default()).await;
        assert_eq!(created.is_ok(), is_created, "{created:?}");
    }
}
