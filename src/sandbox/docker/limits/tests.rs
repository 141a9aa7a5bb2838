use super::Enforced;

#[test]
fn only_a_limit_that_is_wanted_and_not_enforced_is_refused() {
    let refusal = |(memory, cpus), (wants_memory, wants_cpus)| {
        let checked = Enforced { memory, cpus }.check(wants_memory, wants_cpus);
        checked.err().map(|it| it.to_string()).unwrap_or_default()
    };
    assert_eq!(refusal((false, false), (false, false)), "");
    assert_eq!(refusal((true, false), (true, false)), "");
    assert!(refusal((false, true), (true, true)).contains("`--memory ignore`"));
    assert!(refusal((true, false), (true, true)).contains("`--cpus ignore`"));
}
