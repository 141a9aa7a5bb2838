use super::*;

#[test]
fn a_kill_below_the_containers_own_limit_is_the_machines() {
    let v1 = [
        "memory/memory.oom_control",
        "memory/memory.limit_in_bytes",
        "memory/memory.max_usage_in_bytes",
    ];
    let v2 = ["memory.events", "memory.max", "memory.peak"];
    let (killed, at_limit) = ("oom 0\noom_kill 1", "oom 1\noom_kill 1");
    for (names, texts, has_filled) in [
        (v2, [at_limit, "100000000", "100000000"], true),
        (v2, [killed, "100000000", "100000000"], false),
        (v2, [killed, "max", "100000000"], false),
        (v2, [killed, "max", "900000000"], true),
        (v1, ["oom_kill 1", "100000000", "99990000"], true),
        (v1, ["oom_kill 1", "100000000", "50000000"], false),
        (v1, ["oom_kill 1", "9223372036854771712", "900000000"], true),
    ] {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("memory")).unwrap();
        for (name, text) in names.iter().zip(texts) {
            fs::write(root.path().join(name), text).unwrap();
        }
        let cgroup = Cgroup::find(root.path(), "0::/");
        assert_eq!(cgroup.has_filled(1_000_000_000), has_filled, "{texts:?}");
    }
}

#[test]
fn each_layout_gives_the_same_counters() {
    let v2 = "low 0\nmax 9\noom 4\noom_kill 3\noom_group_kill 0\n";
    let v1 = "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n";
    for (membership, pids, memory, events) in [
        (
            "8:pids:/docker/a\n0::/docker/a\n",
            "pids",
            "memory/memory.oom_control",
            v1,
        ),
        ("0::/\n", "", "memory.events", v2),
        ("0::/system/a\n", "system/a", "system/a/memory.events", v2),
    ] {
        let root = tempfile::tempdir().unwrap();
        let pids = root.path().join(pids);
        for (file, text) in [
            (root.path().join(memory), events),
            (pids.join("pids.max"), "64\n"),
            (pids.join("pids.current"), "5\n"),
            (pids.join("pids.events"), "max 2\n"),
        ] {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let cgroup = Cgroup::find(root.path(), membership);
        assert_eq!(cgroup.memory_kills(), 3, "{membership}");
        assert_eq!(cgroup.task_limit(), Some(64));
        assert_eq!((cgroup.tasks(), cgroup.refused_forks()), (Some(5), 2));
    }
}

#[test]
fn a_limit_on_the_cgroup_above_is_told_by_the_peak() {
    // Large pages of files meet this cgroup's own limit now and then, with no kill.
    for (times_at_own_limit, limit_mb, is_limit_above, has_filled) in [
        (0, 128, true, true),
        (116, 128, true, true),
        (116, 512, true, false),
        (0, 128, false, true),
        (0, 512, false, false),
        (116, 128, false, false),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let events = format!("max {times_at_own_limit}\noom 0\noom_kill 1\n");
        fs::write(dir.path().join("memory.events"), &events).unwrap();
        fs::write(dir.path().join("memory.peak"), (127 << 20).to_string()).unwrap();
        let cgroup = Cgroup::find(dir.path(), "0::/\n");
        assert_eq!(
            cgroup.has_filled_parent(limit_mb << 20, is_limit_above),
            has_filled,
            "{events} {limit_mb} {is_limit_above}"
        );
    }
}

#[test]
fn with_no_peak_a_kill_under_a_limit_above_is_the_containers_own() {
    let dir = tempfile::tempdir().unwrap();
    let events = "max 0\noom 0\noom_kill 1\n";
    fs::write(dir.path().join("memory.events"), events).unwrap();
    fs::write(dir.path().join("memory.max"), "1000000").unwrap();
    let cgroup = Cgroup::find(dir.path(), "0::/\n");
    assert!(cgroup.has_filled_memory(Some(1_000_000), true));
    assert!(!cgroup.has_filled_memory(Some(1_000_000), false));
}

#[test]
fn cgroup_v1_has_a_peak_under_a_limit_above_too() {
    for (peak, has_filled) in [("20000000", false), ("100000000", true)] {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("memory");
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("memory.oom_control"), "oom_kill 1").unwrap();
        fs::write(dir.join("memory.limit_in_bytes"), "100000000").unwrap();
        fs::write(dir.join("memory.max_usage_in_bytes"), peak).unwrap();
        let cgroup = Cgroup::find(root.path(), "");
        assert_eq!(
            cgroup.has_filled_memory(Some(100_000_000), true),
            has_filled
        );
    }
}
