//! What a service runs, how it is checked and when it starts again, by Docker's rules.

use std::time::Duration;

use serde_json::Value;

use crate::sandbox::Image;
use crate::task::compose::items;

fn words(list: &Value) -> Vec<String> {
    let words = items(list).filter_map(Value::as_str);
    words.map(str::to_owned).collect()
}

/// `image` has taken the service's settings, and `default` is its CMD.
pub fn command_line(service: &Value, image: &Image, default: &[String]) -> Vec<String> {
    let mut command = image.command.clone().unwrap_or_default();
    if command.is_empty() && words(&service["entrypoint"]).is_empty() {
        command = default.to_vec();
    }
    match &image.entrypoint[..] {
        [only] if only.is_empty() => command,
        entrypoint => [entrypoint, &command].concat(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Healthcheck {
    pub argv: Vec<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub start_interval: Duration,
    pub retries: u64,
}

impl Healthcheck {
    /// Each setting is the compose file's, or else the image's.
    pub fn of(given: &Value, of_image: &Value) -> Option<Self> {
        let mut tests = [&given["test"], &of_image["Test"]].into_iter().map(words);
        let test = tests.find(|it| !it.is_empty())?;
        let argv = match test[0].as_str() {
            _ if given["disable"] == true => return None,
            "CMD" => test[1..].to_vec(),
            "CMD-SHELL" => [&["/bin/sh".to_owned(), "-c".to_owned()], &test[1..]].concat(),
            _ => return None,
        };
        let time = |key: &str, image_key: &str, default_seconds| {
            let parse = |text: &str| text.parse::<jiff::SignedDuration>().ok();
            let given = given[key]
                .as_str()
                .and_then(parse)
                .map(|it| it.unsigned_abs());
            let of_image = of_image[image_key].as_u64().map(Duration::from_nanos);
            let mut set = given.into_iter().chain(of_image);
            (set.find(|it| !it.is_zero())).unwrap_or(Duration::from_secs(default_seconds))
        };
        let retries = [&given["retries"], &of_image["Retries"]].into_iter();
        Some(Self {
            argv,
            interval: time("interval", "Interval", 30),
            timeout: time("timeout", "Timeout", 30),
            start_period: time("start_period", "StartPeriod", 0),
            start_interval: time("start_interval", "StartInterval", 5),
            retries: (retries.filter_map(Value::as_u64).find(|it| *it > 0)).unwrap_or(3),
        })
    }
}

pub fn starts_again(service: &Value, code: i32, n_restarts: u64) -> bool {
    let (older, newer) = (
        service["restart"].as_str(),
        &service["deploy"]["restart_policy"],
    );
    let (condition, most) = match (newer.is_object(), older.unwrap_or_default()) {
        (true, _) => (
            newer["condition"].as_str().unwrap_or_default(),
            newer["max_attempts"].as_u64(),
        ),
        (false, text) => text
            .split_once(':')
            .map_or((text, None), |(condition, most)| {
                (condition, most.parse().ok())
            }),
    };
    match condition {
        "always" | "unless-stopped" | "any" => true,
        "on-failure" => code != 0 && most.is_none_or(|most| most == 0 || n_restarts < most),
        _ => false,
    }
}
