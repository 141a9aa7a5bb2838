use super::*;

#[test]
fn a_memory_kill_counts_as_zero_only_under_the_containers_own_limit() {
    for (phase, has_lost_files) in [(Phase::Agent, true), (Phase::Verifier, false)] {
        let kind = |has_limit| blame_memory_kill(phase, has_lost_files, has_limit).kind;
        assert_eq!(kind(true), ErrorKind::ContainerDied);
        assert_eq!(kind(false), ErrorKind::MachineMemory);
    }
}
