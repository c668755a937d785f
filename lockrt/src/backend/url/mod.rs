//! What a URL says about where Redis is. No error repeats the URL, which may hold a password.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use redis::{ConnectionAddr, IntoConnectionInfo};
use url::Url;

use super::address::Address;
use crate::machine::Store;
use crate::{Credentials, Error};

#[derive(Clone)]
pub(crate) enum Target {
    Server(Address),
    #[cfg(feature = "sentinel")]
    Sentinel {
        sentinels: Vec<Address>,
        name: String,
        credentials: Option<Credentials>,
    },
    #[cfg(feature = "cluster")]
    Cluster(Vec<Address>),
    Quorum(Vec<Address>),
}

impl Target {
    #[cfg(feature = "sentinel")]
    pub(crate) fn with_sentinel_credentials(mut self, given: Option<Credentials>) -> Self {
        if let Self::Sentinel { credentials, .. } = &mut self {
            *credentials = given.or(credentials.take());
        }
        self
    }

    pub(crate) fn store(&self) -> Store {
        if matches!(self, Self::Quorum(_)) {
            Store::Voting
        } else {
            Store::Queueing
        }
    }
}

pub(crate) struct Location {
    pub(crate) target: Target,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) database: i64,
    pub(crate) tls: bool,
    /// The query string, with every name among [`PARAMETERS`].
    pub(crate) parameters: HashMap<String, String>,
}

/// `protocol` is accepted so that an application can share its URL with redis-rs.
const PARAMETERS: [&str; 6] = [
    "tls_ca",
    "tls_cert",
    "tls_key",
    "sentinel_username",
    "sentinel_password",
    "protocol",
];
const UNIX_PARAMETERS: [&str; 4] = ["db", "user", "pass", "protocol"];

pub(crate) fn parse(url: &str) -> Result<Location, Error> {
    parse_trimmed(url.trim()).map_err(|cause| Error::config(format!("bad Redis URL: {cause}")))
}

fn parse_trimmed(url: &str) -> Result<Location, String> {
    const SCHEMES: &str = "it must start with redis://, rediss://, redis+unix://, redis+sentinel://, \
                           redis+cluster:// or redis+quorum://";
    let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
    let scheme = scheme.to_ascii_lowercase();
    let (family, form) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let tls = match (family, form) {
        ("redis" | "valkey", "unix") | ("unix", "") => return parse_unix(rest),
        ("redis" | "valkey", _) => false,
        ("rediss" | "valkeys", _) => true,
        _ => return Err(SCHEMES.into()),
    };

    // The URL standard has room for one host, so each is parsed as a URL of its own.
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if tail
        .split('?')
        .next()
        .is_some_and(|path| path.contains('@'))
    {
        return Err("write '/' and '#' in a password as %2F and %23".into());
    }
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let parse_host = |host: &str| {
        let url = Url::parse(&format!("redis://{login}{}{tail}", host.trim()));
        url.map_err(|error| error.to_string())
    };
    let mut urls = hosts
        .split(',')
        .map(parse_host)
        .collect::<Result<Vec<_>, _>>()?;
    let parameters = parameters(&urls[0], &PARAMETERS)?;
    let mut name = String::new();
    if form == "sentinel" {
        name = urls
            .iter_mut()
            .map(take_sentinel_name)
            .last()
            .unwrap_or_default();
    }
    let mut servers = urls
        .into_iter()
        .map(parse_server)
        .collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<Address> = servers
        .iter()
        .map(|(address, ..)| address.clone())
        .collect();
    if let Some(twice) = (1..addresses.len()).find(|&i| addresses[..i].contains(&addresses[i])) {
        return Err(format!("{} is listed twice", addresses[twice]));
    }
    let (first, credentials, database) = servers.swap_remove(0);

    let target = match form {
        "" if addresses.len() == 1 => Target::Server(first),
        "" => {
            return Err(
                "several hosts need redis+sentinel://, redis+cluster:// or redis+quorum://".into(),
            );
        }
        "quorum" if addresses.len() < 3 => {
            return Err("a quorum needs at least three servers".into());
        }
        "quorum" => Target::Quorum(addresses),
        "cluster" if database != 0 => return Err("a cluster has only database 0".into()),
        "sentinel" if name.is_empty() => {
            return Err("name the primary, as in redis+sentinel://host:26379/mymaster".into());
        }
        #[cfg(feature = "cluster")]
        "cluster" => Target::Cluster(addresses),
        #[cfg(feature = "sentinel")]
        "sentinel" => {
            let user = parameters
                .get("sentinel_username")
                .map_or("", String::as_str);
            let credentials = parameters
                .get("sentinel_password")
                .map(|password| Credentials::new(user, password));
            Target::Sentinel {
                sentinels: addresses,
                name,
                credentials,
            }
        }
        _ if ["cluster", "sentinel"].contains(&form) => {
            return Err(format!("it needs lockrt's `{form}` feature"));
        }
        _ => return Err(SCHEMES.into()),
    };
    Ok(Location {
        target,
        credentials,
        database,
        tls,
        parameters,
    })
}

fn parse_unix(rest: &str) -> Result<Location, String> {
    let url = Url::parse(&format!("redis+unix://{rest}")).map_err(|error| error.to_string())?;
    parameters(&url, &UNIX_PARAMETERS)?;
    let (address, credentials, database) = parse_server(url)?;
    let target = Target::Server(address);
    Ok(Location {
        target,
        credentials,
        database,
        tls: false,
        parameters: HashMap::new(),
    })
}

/// Turns `/name/db` into `/db`, and gives a sentinel its usual port.
fn take_sentinel_name(url: &mut Url) -> String {
    let path = url.path().trim_matches('/').to_owned();
    let (name, database) = path.split_once('/').unwrap_or((&path, ""));
    url.set_path(database);
    let _ = url.set_port(url.port().or(Some(26379)));
    percent_encoding::percent_decode_str(name)
        .decode_utf8_lossy()
        .into_owned()
}

fn parse_server(mut url: Url) -> Result<(Address, Option<Credentials>, i64), String> {
    if url.fragment().is_some() {
        return Err("a '#' part is not supported; to trust a private CA, set tls_ca".into());
    }
    if let Some(host) = url.host_str().map(str::to_ascii_lowercase) {
        url.set_host(Some(&host))
            .map_err(|error| error.to_string())?;
    }
    let info = url
        .into_connection_info()
        .map_err(|error| error.to_string())?;
    let address = match info.addr() {
        ConnectionAddr::Tcp(host, port) => Address::tcp(host, *port),
        ConnectionAddr::Unix(path) => Address::Unix(path.clone()),
        _ => return Err("this kind of address is not supported".into()),
    };
    let login = info.redis_settings();
    if login.db() < 0 {
        return Err("the database number is negative".into());
    }
    let credentials = (login.username().is_some() || login.password().is_some()).then(|| {
        Credentials::new(
            login.username().unwrap_or(""),
            login.password().unwrap_or(""),
        )
    });
    Ok((address, credentials, login.db()))
}

fn parameters(url: &Url, known: &[&str]) -> Result<HashMap<String, String>, String> {
    let parameters: HashMap<_, _> = url.query_pairs().into_owned().collect();
    // An unknown name is not repeated: it may be the rest of a password with a '?' in it.
    if parameters
        .keys()
        .any(|name| !known.contains(&name.as_str()))
    {
        return Err(format!(
            "it has a query parameter other than {}",
            known.join(", ")
        ));
    }
    Ok(parameters)
}
