//! What Debian's registry cannot show: tokens, and an index of several platforms.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

const TOKEN_PATH: &str = "/token?service=stand-in&scope=repository%3Ateam%2Fapp%3Apull";

/// Serves these documents of `team/app` to whoever has fetched a token, as Docker Hub does.
async fn serve(documents: HashMap<String, Value>) -> Repository {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut connection, _)) = listener.accept().await {
            let (mut request, mut reader) = (String::new(), BufReader::new(&mut connection));
            while reader.read_line(&mut request).await.unwrap() > 2 {}
            let path = request.split(' ').nth(1).unwrap();
            let (status, body) = match documents.get(path.trim_start_matches("/v2/team/app/")) {
                _ if path == TOKEN_PATH => (200, json!({"token": "granted"})),
                _ if !request.contains("Bearer granted") => (401, json!({})),
                Some(document) => (200, document.clone()),
                None => (404, json!({})),
            };
            let challenge = format!(r#"Bearer realm="http://{address}/token",service="stand-in""#);
            let answer =
                format!("HTTP/1.0 {status} X\r\nWWW-Authenticate: {challenge}\r\n\r\n{body}");
            connection.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    let name = format!("{address}/team/app").parse().unwrap();
    Repository::with_rights(&name, false, "pull").unwrap()
}

#[tokio::test]
async fn an_index_leads_to_the_settings_for_the_nodes_platform() {
    let digest = |document: &Value| digest_of(Sha256::new_with_prefix(document.to_string()));
    let settings = json!({"User": "7", "WorkingDir": "/w", "Env": ["A=b"], "Entrypoint": null});
    let config = json!({"os": "linux", "architecture": "arm64", "config": settings});
    let manifest = json!({"config": {"digest": digest(&config)}});
    let entry = |architecture: &str, digest: &str| json!({"digest": digest, "platform": {"os": "linux", "architecture": architecture}});
    let index =
        json!({"manifests": [entry("amd64", "sha256:00"), entry("arm64", &digest(&manifest))]});
    let repository = serve(HashMap::from([
        ("manifests/both".to_owned(), index),
        ("manifests/arm".to_owned(), manifest.clone()),
        ("manifests/sha256:00".to_owned(), manifest.clone()),
        (format!("manifests/{}", digest(&manifest)), manifest.clone()),
        (format!("blobs/{}", digest(&config)), config.clone()),
    ]))
    .await;
    let find = async |tag, arch| repository.image(tag, arch, &Log::default()).await;

    let (published, image) = find("both", Arch::Aarch64).await.unwrap().unwrap();
    assert!(
        published
            .reference
            .ends_with(&format!("/team/app@{}", digest(&manifest)))
    );
    assert_eq!(
        (image.id, image.env),
        (digest(&config), vec!["A=b".to_owned()])
    );
    assert_eq!(
        (image.user, image.workdir),
        (Some("7".into()), Some("/w".into()))
    );
    assert!(find("absent", Arch::Aarch64).await.unwrap().is_none());
    for (tag, complaint) in [("arm", "for linux/amd64"), ("both", "has the digest")] {
        let error = find(tag, Arch::X86_64).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
