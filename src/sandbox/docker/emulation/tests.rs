use super::is_lacking;

#[test]
fn only_a_runtimes_own_words_show_that_an_emulator_is_lacking() {
    for (output, if_foreign, otherwise) in [
        ("#5 0.2 exec /bin/sh: exec format error", true, true),
        ("exec /bin/cp: exec format error", true, false),
        ("exec user process caused: exec format error", true, false),
        (
            "exec container process `/bin/sh`: Exec format error",
            true,
            true,
        ),
        (
            "[FATAL tini (7)] exec cp failed: Exec format error",
            true,
            false,
        ),
        (
            "bash: ./a: cannot execute binary file: Exec format error",
            false,
            false,
        ),
        ("/bin/sh: 1: ./a: Exec format error", false, false),
    ] {
        let found = [true, false].map(|is_foreign| is_lacking(output, is_foreign));
        assert_eq!(found, [if_foreign, otherwise], "{output}");
    }
}
