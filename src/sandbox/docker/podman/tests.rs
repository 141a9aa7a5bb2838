use std::fs;

use super::find_before;

#[test]
fn the_named_socket_comes_first_then_the_users_then_roots() {
    let dir = tempfile::tempdir().unwrap();
    let (roots, users) = (
        dir.path().join("root.sock"),
        dir.path().join("podman/podman.sock"),
    );
    let find = |named: &str| {
        find_before(&roots, &|name| match name {
            "CONTAINER_HOST" => Some(named.to_owned()),
            "XDG_RUNTIME_DIR" => Some(dir.path().display().to_string()),
            _ => None,
        })
    };
    let cause = find("").unwrap_err().cause;
    assert!(cause.contains("podman/podman.sock or "), "{cause}");

    fs::create_dir(dir.path().join("podman")).unwrap();
    for socket in [&roots, &users] {
        fs::write(socket, "").unwrap();
        assert_eq!(find("").unwrap(), format!("unix://{}", socket.display()));
    }
    assert_eq!(find("tcp://box:8080").unwrap(), "tcp://box:8080");
}
