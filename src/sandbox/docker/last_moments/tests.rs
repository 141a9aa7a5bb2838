use super::Evidence;

#[test]
fn a_kill_is_the_memory_limits_only_with_evidence() {
    for (facts, is_oom) in [
        ("flagged recent died", true),
        ("recent died", true),
        ("v2 limit died", true),
        ("limit died", false),
        ("v2 died", false),
        ("died", false),
        ("flagged died", false),
        ("v2 flagged limit", false),
        ("flagged recent limit died ended", false),
        ("podman flagged", true),
        ("podman limit", true),
        ("podman", false),
        ("podman flagged limit ended", false),
    ] {
        let evidence = Evidence {
            is_podman: facts.contains("podman"),
            is_flagged: facts.contains("flagged"),
            has_recent_oom: facts.contains("recent"),
            was_ended: facts.contains("ended"),
            has_death_event: facts.contains("died"),
            has_limit: facts.contains("limit"),
            is_cgroup_v2: facts.contains("v2"),
        };
        assert_eq!(evidence.shows_oom(), is_oom, "{facts}");
    }
}
