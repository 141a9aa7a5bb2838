use std::time::Duration;

use serde_json::json;

use super::mounts::Mounts;
use super::settings::starts_again;
use super::*;
use crate::sandbox::Image;

#[test]
fn a_service_knows_only_those_that_share_a_network_with_it() {
    let model = json!({
        "services": {
            "main": {"networks": {"front": null}, "links": ["api:linked", "db:unseen"], "extra_hosts": ["Far=[::1]"]},
            "api": {"hostname": "Host", "container_name": "box", "networks": {"front": {"aliases": ["shop"]}, "back": {"aliases": ["inner"]}}},
            "db": {"hostname": "db", "networks": {"back": null}},
            "old": {"hostname": "old", "network_mode": "bridge"},
            "off": {"hostname": "off", "network_mode": "none"},
        },
        "networks": {"front": {}, "back": {"internal": true}},
    });
    let networks = Networks::new(&model, false, "pod");
    let hosts = |service| {
        let hosts = networks.hosts(service).into_iter();
        let mut lines =
            Vec::from_iter(hosts.map(|(name, it)| format!("{name}={}", it.replace("198.19.", ""))));
        lines.sort();
        lines.join(" ")
    };
    let [api, db, old] = ["api", "db", "old"].map(|it| networks.host(it));
    assert_eq!(
        hosts("main"),
        format!(
            "api=2.{api} box=2.{api} far=::1 host=2.{api} linked=2.{api} main=2.1 pod=2.1 shop=2.{api}"
        )
    );
    assert_eq!(
        hosts("db"),
        format!("api=1.{api} box=1.{api} db=1.{db} host=1.{api} inner=1.{api}")
    );
    assert_eq!(hosts("old"), format!("old=0.{old}"));
    assert_eq!(hosts("off"), "off=127.0.0.1");
    for (service, has_way_out) in [("api", true), ("db", false), ("old", true), ("off", false)] {
        let memberships = networks.memberships(service);
        assert_eq!(Membership::has_way_out(&memberships), has_way_out);
        assert_eq!(
            Membership::from_argument(&Membership::argument(&memberships)),
            memberships
        );
    }
}

#[test]
fn only_named_volumes_and_the_tasks_files_are_shared() {
    let volumes = json!([
        {"type": "volume", "source": "data", "target": "/data"},
        {"type": "volume", "target": "/own", "volume": {"nocopy": true}},
        {"type": "bind", "source": "files/task/a", "target": "/a", "read_only": true},
    ]);
    let model = json!({
        "services": {"main": {"volumes": volumes}, "db": {"volumes": volumes, "secrets": [{"source": "key"}]}},
        "secrets": {"key": {"file": "files/task/key"}},
    });
    let mut mounts = Mounts::new(&model);
    let mut outline = |service| {
        let own = mounts.add(service);
        assert_eq!(own.to_seed, ["/data", "/.bench-volumes/volumes/0"]);
        let line = |it: &Value| {
            let [part, path] =
                ["subPath", "mountPath"].map(|key| it[key].as_str().unwrap_or("tmpfs"));
            format!(
                "{part}:{path}{}",
                if it["readOnly"] == true { ":ro" } else { "" }
            )
        };
        Vec::from_iter(own.mounts.iter().map(line)).join(" ")
    };
    assert_eq!(
        outline("main"),
        "volumes/0:/data volumes/1:/own files/task/a:/a:ro"
    );
    assert_eq!(
        outline("db"),
        "volumes/0:/data volumes/2:/own files/task/a:/a:ro files/task/key:/run/secrets/key:ro tmpfs:/dev/shm \
         etc/0/hosts:/etc/hosts etc/0/hostname:/etc/hostname etc/0/resolv.conf:/etc/resolv.conf"
    );
    assert_eq!(mounts.counts(), ["1", "3"]);
}

#[test]
fn the_command_is_put_together_as_the_engine_does_it() {
    for (service, expected) in [
        (json!({}), "init serve"),
        (json!({"command": ["other"]}), "init other"),
        (json!({"command": []}), "init serve"),
        (json!({"entrypoint": ["own"]}), "own"),
        (json!({"entrypoint": []}), "serve"),
        (json!({"entrypoint": [""], "command": ["other"]}), "other"),
    ] {
        let mut image = Image {
            entrypoint: vec!["init".into()],
            ..Image::default()
        };
        image.take_settings(&service);
        assert_eq!(
            command_line(&service, &image, &["serve".into()]).join(" "),
            expected
        );
    }
}

#[test]
fn a_health_check_takes_each_setting_from_the_file_or_else_the_image() {
    let of_image =
        json!({"Test": ["CMD-SHELL", "true"], "Interval": 7, "Timeout": 9, "Retries": 5});
    let given = json!({"interval": "1m30.5s", "start_period": "1h0m0s", "start_interval": "500ms"});
    let expected = Healthcheck {
        argv: ["/bin/sh", "-c", "true"].map(String::from).into(),
        interval: Duration::from_millis(90_500),
        timeout: Duration::from_nanos(9),
        start_period: Duration::from_secs(3600),
        start_interval: Duration::from_millis(500),
        retries: 5,
    };
    assert_eq!(Healthcheck::of(&given, &of_image), Some(expected));
    assert_eq!(Healthcheck::of(&given, &Value::Null), None);
    for off in [json!({"disable": true}), json!({"test": ["NONE"]})] {
        assert_eq!(Healthcheck::of(&off, &of_image), None);
    }
}

#[test]
fn conditions_and_restarts_are_composes() {
    let ended = |code| State::Ended {
        code,
        out_of_memory: false,
    };
    let (yes, no) = (Some(true), Some(false));
    for (state, expected) in [
        (State::Waiting, [None, None, None]),
        (State::Restarting, [yes, None, None]),
        (State::Running, [yes, no, None]),
        (State::Checking, [yes, None, None]),
        (State::Healthy, [yes, yes, None]),
        (State::Unhealthy(String::new()), [yes, no, None]),
        (ended(0), [yes, no, yes]),
        (ended(1), [yes, no, no]),
        (State::Lost, [no, no, no]),
    ] {
        let conditions = [
            "service_started",
            "service_healthy",
            "service_completed_successfully",
        ];
        assert_eq!(conditions.map(|it| state.meets(it)), expected, "{state:?}");
    }
    let newer = json!({"restart_policy": {"condition": "on-failure", "max_attempts": 2}});
    for (policy, expected) in [
        (json!({}), [false, false, false]),
        (json!({"restart": "unless-stopped"}), [true, true, true]),
        (json!({"restart": "on-failure"}), [false, true, true]),
        (json!({"restart": "on-failure:2"}), [false, true, false]),
        (
            json!({"restart": "always", "deploy": newer}),
            [false, true, false],
        ),
    ] {
        let again = [(0, 0), (1, 1), (1, 2)].map(|(code, n)| starts_again(&policy, code, n));
        assert_eq!(again, expected, "{policy}");
    }
}
