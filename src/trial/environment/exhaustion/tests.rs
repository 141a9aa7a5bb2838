use super::*;

#[test]
fn a_memory_kill_counts_as_zero_only_under_the_containers_own_limit() {
    for (phase, has_lost_files) in [(Phase::Agent, true), (Phase::Verifier, false)] {
        let kind = |kill| blame_memory_kill(phase, has_lost_files, kill).kind;
        assert_eq!(kind(MemoryKill::WithLimit), ErrorKind::ContainerDied);
        assert_eq!(kind(MemoryKill::WithoutLimit), ErrorKind::MachineMemory);
    }
}
