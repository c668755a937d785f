//! TLS with a private CA. No crypto provider is installed in this process.

use std::fs;

use anyhow::Result;
use lockrt::{Builder, Locker};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use testbed::{Port, Server, wait_until};

use crate::support::exercise::hand_over;
use crate::support::*;

trials![
    a_private_ca_is_trusted_only_when_it_is_given,
    a_client_certificate_is_presented,
    every_topology_works_over_tls,
    mistaken_settings_name_the_remedy,
];

/// A CA, and one certificate that it has signed.
struct Pki(TempDir);

impl Pki {
    fn for_host(host: &str) -> Result<Self> {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([host.to_owned()])?.signed_by(&key, &ca)?;
        let pki = Self(tempfile::tempdir()?);
        for (name, pem) in [
            ("ca", ca.pem()),
            ("cert", certificate.pem()),
            ("key", key.serialize_pem()),
        ] {
            fs::write(pki.path(name), pem)?;
        }
        Ok(pki)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn pem(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn trusting(&self, url: &str) -> Builder {
        Locker::builder(url).tls_ca(self.pem("ca"))
    }

    fn query(&self) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!("?tls_ca={ca}&tls_cert={cert}&tls_key={key}")
    }

    /// The server wants a client certificate unless `config` says otherwise.
    fn serve(&self, config: &str, args: &[&str]) -> Result<Secured> {
        let port = Port::reserve()?;
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        let config = format!(
            "tls-port {}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}\n{config}\n",
            port.number()
        );
        Ok(Secured {
            server: Server::start_from(&config, args)?,
            port,
        })
    }
}

struct Secured {
    server: Server,
    port: Port,
}

impl Secured {
    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number())
    }

    fn url(&self) -> String {
        format!("rediss://{}", self.address())
    }
}

const LOOPBACK: &str = "127.0.0.1";
const ANY_CLIENT: &str = "tls-auth-clients no";

async fn a_private_ca_is_trusted_only_when_it_is_given() -> Result<()> {
    let (pki, stranger) = (Pki::for_host(LOOPBACK)?, Pki::for_host("redis.invalid")?);
    let secured = pki.serve(ANY_CLIENT, &[])?;
    let url = secured.url();
    let (first, second) = (
        build(|| pki.trusting(&url)).await?,
        connect(&secured.server.url()).await?,
    );
    hand_over(&first, &second, "key").await?;
    hand_over(&second, &first, "key").await?;

    assert_config(connect(&url).await, "certificate");
    assert_config(build(|| stranger.trusting(&url)).await, "certificate");
    let misnamed = stranger.serve(ANY_CLIENT, &[])?;
    assert_config(
        build(|| stranger.trusting(&misnamed.url())).await,
        "not valid for name",
    );
    Ok(())
}

async fn a_client_certificate_is_presented() -> Result<()> {
    let (pki, stranger) = (Pki::for_host(LOOPBACK)?, Pki::for_host(LOOPBACK)?);
    let secured = pki.serve("", &[])?;
    let url = secured.url();
    let signed_by = |issuer: &Pki| {
        pki.trusting(&url)
            .tls_identity(issuer.pem("cert"), issuer.pem("key"))
    };
    let (first, second) = (
        build(|| signed_by(&pki)).await?,
        connect(&format!("{url}{}", pki.query())).await?,
    );
    hand_over(&first, &second, "key").await?;

    assert_config(build(|| pki.trusting(&url)).await, "client certificate");
    assert_config(build(|| signed_by(&stranger)).await, "client certificate");
    Ok(())
}

async fn every_topology_works_over_tls() -> Result<()> {
    let pki = Pki::for_host(LOOPBACK)?;
    let servers = [
        pki.serve("", &[])?,
        pki.serve("", &[])?,
        pki.serve("", &[])?,
    ];
    let monitor = format!(
        "sentinel monitor locks {LOOPBACK} {} 1",
        servers[0].port.number()
    );
    let sentinel = pki.serve(&format!("tls-replication yes\n{monitor}"), &["--sentinel"])?;
    let shard = pki.serve(
        &format!("cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip {LOOPBACK}"),
        &[],
    )?;
    let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
    let words = ["CLUSTER", "ADDSLOTS"]
        .into_iter()
        .chain(slots.iter().map(String::as_str));
    shard.server.run(&words.collect::<Vec<_>>())?;
    wait_until("the shard serves", || {
        shard.server.run(&["GET", "key"]).is_ok()
    })?;

    for url in [
        format!(
            "rediss+quorum://{}",
            servers.each_ref().map(Secured::address).join(",")
        ),
        format!("rediss+sentinel://{}/locks", sentinel.address()),
        format!("rediss+cluster://{}", shard.address()),
    ] {
        let (first, second) = pair(|| Locker::builder(format!("{url}{}", pki.query()))).await?;
        hand_over(&first, &second, "key").await?;
    }
    Ok(())
}

async fn mistaken_settings_name_the_remedy() -> Result<()> {
    let pki = Pki::for_host(LOOPBACK)?;
    let secured = pki.serve(ANY_CLIENT, &[])?;
    let url = secured.url();
    assert_config(
        build(|| Locker::builder(&url).tls_ca("junk")).await,
        "tls_ca is no PEM",
    );
    assert_config(
        build(|| pki.trusting(&url).tls_identity(pki.pem("cert"), "junk")).await,
        "tls_key",
    );
    assert_config(
        connect(&format!("{url}?tls_ca={}", pki.path("absent"))).await,
        "cannot read tls_ca",
    );
    assert_config(
        build(|| pki.trusting(&secured.server.url())).await,
        "must start with rediss",
    );
    let unencrypted = format!("redis://{}", secured.address());
    await_unavailable("rediss://", async || Locker::connect(&unencrypted).await).await?;
    let encrypted = format!("rediss://{}", secured.server.address());
    await_unavailable("TLS", async || pki.trusting(&encrypted).connect().await).await
}
