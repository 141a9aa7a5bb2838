use super::Limited;

#[test]
fn only_a_limit_that_is_wanted_and_not_enforced_is_refused() {
    let limited = |(memory, cpus)| Limited { memory, cpus };
    let refusal = |enforced, wanted| {
        let checked = limited(enforced).check(limited(wanted));
        checked.err().map(|it| it.to_string()).unwrap_or_default()
    };
    assert_eq!(refusal((false, false), (false, false)), "");
    assert_eq!(refusal((true, false), (true, false)), "");
    assert!(refusal((false, true), (true, true)).contains("`--memory ignore`"));
    assert!(refusal((true, false), (true, true)).contains("`--cpus ignore`"));
}
