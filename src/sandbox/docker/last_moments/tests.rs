use super::Evidence;

#[test]
fn a_kill_is_the_memory_limits_only_with_evidence() {
    for (facts, is_oom) in [
        ("flagged recent died", true),
        ("recent died", true),
        ("small died", true),
        ("died", false),
        ("flagged died", false),
        ("flagged small", false),
        ("flagged recent small died ended", false),
        ("podman flagged", true),
        ("podman small", true),
        ("podman", false),
        ("podman flagged small ended", false),
    ] {
        let evidence = Evidence {
            is_podman: facts.contains("podman"),
            is_flagged: facts.contains("flagged"),
            has_recent_oom: facts.contains("recent"),
            was_ended: facts.contains("ended"),
            has_death_event: facts.contains("died"),
            has_small_limit: facts.contains("small"),
        };
        assert_eq!(evidence.shows_oom(), is_oom, "{facts}");
    }
}
