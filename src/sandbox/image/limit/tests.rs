use proptest::prelude::*;

use super::*;

fn quota(headers: &[(&'static str, &str)]) -> Quota {
    let header = |(name, value): &(&'static str, &str)| {
        let name = reqwest::header::HeaderName::from_static(name);
        (name, value.parse().unwrap())
    };
    Quota::read(&headers.iter().map(header).collect())
}

fn notice(headers: &[(&'static str, &str)]) -> String {
    quota(headers).notice(DOCKER_HUB, jiff::Timestamp::UNIX_EPOCH)
}

#[test]
fn the_notice_says_what_the_headers_tell() {
    let size = ("ratelimit-limit", "100;w=21600");
    let spent = ("ratelimit-remaining", "0;w=21600");
    for (headers, expected) in [
        (
            &[size, spent][..],
            "Hub (100 in 6h00m). The quota returns by 1970-",
        ),
        (
            &[size, spent, ("retry-after", "90")],
            "returns in 1m30s, at 19",
        ),
        (
            &[spent, ("x-ratelimit-reset", "120")],
            "Hub. The quota returns in 2m00s",
        ),
        (
            &[spent, ("ratelimit-reset", "1000000000")],
            "returns in 0.0s",
        ),
        (
            &[size, ("ratelimit-remaining", "7;w=21600")],
            "Hub. It does not say when",
        ),
        (&[("retry-after", "soon")], "Hub. It does not say when"),
    ] {
        let text = notice(headers);
        assert!(text.contains(expected), "{text}");
        assert!(text.contains("`docker login`"), "{text}");
    }
}

#[test]
fn a_builders_message_names_the_image() {
    let named = |message| image_in(message).map(|name| name.to_string());
    let by_digest = "failed open: unexpected status code https://registry-1.docker.io/v2/team/app/manifests/sha256:7a54: 429 Too Many Requests";
    assert_eq!(named(by_digest).unwrap(), "docker.io/team/app@sha256:7a54");
    let by_tag =
        "HEAD request to http://127.0.0.1:5000/v2/app/manifests/1.2: 429 Too Many Requests";
    assert_eq!(named(by_tag).unwrap(), "127.0.0.1:5000/app:1.2");
    assert_eq!(named("toomanyrequests: slow down"), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_header_gives_a_notice(value in "[0-9]{0,22}(;w=[0-9e-]{0,22})?[ -~]{0,4}") {
        for name in ["ratelimit-limit", "ratelimit-reset", "retry-after"] {
            let text = notice(&[("ratelimit-remaining", "0"), (name, value.trim())]);
            prop_assert!(text.starts_with("Reached the pull limit"));
        }
    }
}
