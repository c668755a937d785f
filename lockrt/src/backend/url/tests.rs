//! The URL parser on well-formed, careless and mangled URLs.

use fastrand::Rng;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::parse;
use crate::seeds::pick;
use crate::seeds::{self, mutate};

/// A password is these two, with awkward text around and between them.
const SECRETS: [&str; 2] = ["hunter", "swordfish"];
const AWKWARD: [&str; 22] = [
    "", "@", ":", "/", "?", "#", "%", "%zz", "%00", "%ff", ",", "&", "=", "[", "]", "\\", " ",
    "\n", "+", "é", "://", "9",
];
const SCHEMES: [&str; 12] = [
    "redis",
    "rediss",
    "valkey",
    "REDIS",
    "redis+quorum",
    "rediss+quorum",
    "redis+cluster",
    "redis+sentinel",
    "redis+unix",
    "unix",
    "http",
    "",
];
const HOSTS: [&str; 9] = [
    "a",
    "a:6379",
    "a:1,b:2,c:3",
    "a,b,a",
    "[::1]:7000,[::2],10.0.0.1",
    "a:99999",
    "[::1",
    "/run/redis.sock",
    "",
];
const TAILS: [&str; 10] = [
    "",
    "/",
    "/3",
    "/-1",
    "/primary",
    "/primary/2",
    "?protocol=resp3",
    "?protocol=none",
    "?tls_ca=ca.pem",
    "#insecure",
];

fn password(rng: &mut Rng) -> String {
    let [before, first, second, after] = [(); 4].map(|()| pick(rng, &AWKWARD));
    [before, SECRETS[0], first, second, SECRETS[1], after].concat()
}

fn url(rng: &mut Rng, password: &str) -> String {
    let (scheme, hosts, tail) = (pick(rng, &SCHEMES), pick(rng, &HOSTS), pick(rng, &TAILS));
    let user = pick(rng, &["", "app", "app@example"]);
    match pick(rng, &["", "", "pass", "sentinel_password", "password"]) {
        "" => format!("{scheme}://{user}:{password}@{hosts}{tail}"),
        name => {
            let separator = if tail.contains('?') { '&' } else { '?' };
            format!("{scheme}://{hosts}{tail}{separator}{name}={password}")
        }
    }
}

#[test]
fn no_error_shows_a_password() {
    seeds::check(10_000, &["accepted", "refused"], |seed, counts| {
        let rng = &mut Rng::with_seed(seed);
        let password = password(rng);
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC).to_string();
        let is_encoded = rng.bool();
        let url = url(rng, if is_encoded { &encoded } else { &password });
        let outcome = match parse(&url) {
            Ok(location) => {
                if let Some(credentials) = location.credentials.filter(|_| is_encoded) {
                    assert_eq!(credentials.password, password, "{url:?}");
                }
                "accepted"
            }
            Err(error) => {
                let shown = format!("{error} {error:?}").to_lowercase();
                let leaks = SECRETS.iter().any(|secret| shown.contains(secret));
                assert!(!leaks, "{url:?} gives: {error}");
                "refused"
            }
        };
        *counts.entry(outcome).or_default() += 1;

        // Mangling can make a host of a password, so here it is enough not to panic.
        let mut mangled = url.into_bytes();
        mutate(rng, &mut mangled, &AWKWARD);
        drop(parse(&String::from_utf8_lossy(&mangled)));
    });
}
