//! TLS through rustls. It uses the process's default crypto provider if one is installed, and
//! otherwise ring, without installing it.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::dial::TlsFiles;

pub(super) struct Tls(TlsConnector);

impl Tls {
    pub(super) fn new(files: &TlsFiles) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        match &files.ca {
            Some(pem) => roots.add_parsable_certificates(certificates(pem, "tls_ca")?),
            None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        };
        if roots.is_empty() {
            return Err("found no usable root certificate; give one as tls_ca".into());
        }
        let provider = CryptoProvider::get_default().cloned();
        #[allow(
            deprecated,
            reason = "ring builds everywhere; an application can install another"
        )]
        let provider = provider.unwrap_or_else(|| Arc::new(ring::default_provider()));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("cannot set up TLS: {error}"))?
            .with_root_certificates(roots);
        let config = match (&files.cert, &files.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| "tls_key is no PEM private key")?;
                let config = builder.with_client_auth_cert(certificates(cert, "tls_cert")?, key);
                config.map_err(|error| format!("tls_cert and tls_key cannot be used: {error}"))?
            }
            _ => return Err("tls_cert and tls_key must be given together".into()),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.0.connect(name, stream).await
    }
}

fn certificates(pem: &[u8], name: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok();
    certificates
        .filter(|found| !found.is_empty())
        .ok_or_else(|| format!("{name} is no PEM certificate"))
}
